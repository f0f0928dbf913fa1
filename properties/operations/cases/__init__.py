"""Making an operation's cases."""
