"""The family of dense networks."""
