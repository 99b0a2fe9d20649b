"""How objects come in, and when a series is complete."""
