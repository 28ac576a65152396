"""Repair checkpoints after a model's code has been refactored."""
