"""Calling candidates: in this process, in a Python process of their own, or as programs."""
