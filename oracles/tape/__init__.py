"""A tape of a few primitives: the truth, and its envelope, for any function of arrays."""
