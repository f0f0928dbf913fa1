"""A network's matrix form, and its envelope."""
