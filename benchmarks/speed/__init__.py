"""How long each command takes, beside what people would do without it."""
