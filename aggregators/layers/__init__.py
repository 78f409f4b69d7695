"""Layers that aggregators share. Weights stay in float32; each layer computes in its input's dtype."""
