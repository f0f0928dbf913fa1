"""Reading users' values and files, and refusing bad ones."""
