"""The machinery that applies a plan to what a checkpoint holds, whatever its format."""
