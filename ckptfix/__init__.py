"""Repair checkpoints after a model's code has been refactored."""

__version__ = "0.1.0"
