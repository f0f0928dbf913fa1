"""What the views say of an operation."""
