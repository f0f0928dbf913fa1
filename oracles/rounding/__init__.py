"""How far a sound implementation may be off: the rounding model that both families share."""
