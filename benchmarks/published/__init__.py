"""Published code and weights, put through the command line and judged by the real framework."""
