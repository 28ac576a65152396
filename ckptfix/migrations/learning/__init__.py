"""Deriving rules that serve every size of a model from the plans for a few sizes."""
