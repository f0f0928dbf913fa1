"""What is shown of a network's case."""
