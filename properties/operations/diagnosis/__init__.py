"""From an operation's failing case to its cause."""
