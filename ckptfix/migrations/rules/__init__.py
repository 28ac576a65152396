"""What a migration says about one model, and the plan that this means for one checkpoint."""
