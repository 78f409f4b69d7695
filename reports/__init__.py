"""From per-slide predictions to metrics, intervals, tests and tables. Nothing here needs torch."""
