"""Patch features: their layouts on disk, and the store that they are packed into."""
