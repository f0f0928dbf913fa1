"""Planning, building and changing a network's cases."""
