"""Tensors without values: every operation adds a node to a graph and works out its axes."""
