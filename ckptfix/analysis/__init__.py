"""From source code to a `Model`, without importing or running any of it."""
