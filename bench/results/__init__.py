"""Results on disk, and the report made from them. Nothing here needs torch."""
