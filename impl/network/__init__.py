"""A dense network's case, and what carries it to the loops and back."""
