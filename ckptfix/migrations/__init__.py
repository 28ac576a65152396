"""A model's history in a repository: finding breaks, recording them, and upgrading checkpoints."""
