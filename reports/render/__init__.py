"""Tables, figures and pages. Users' text is escaped for each format, here and nowhere else."""
