"""Coverage-guided fuzzing of the parsers that ckptfix has of its own."""
