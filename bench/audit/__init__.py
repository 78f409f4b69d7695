"""Reading and checking everything that a study names, before any training."""
