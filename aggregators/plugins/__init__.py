"""Users' own aggregators: how they are found, adapted, told apart and checked."""
