"""Pairing the weights of two models by their place in the dataflow."""
