"""An operation's tape, and the envelope around it."""
