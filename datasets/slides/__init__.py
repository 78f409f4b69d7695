"""From slides to patch features."""
