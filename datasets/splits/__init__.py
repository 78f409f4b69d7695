"""Splits of a cohort into training, validation and test slides that never divide a patient."""
