"""Shrinking, locating and naming a network's fault."""
