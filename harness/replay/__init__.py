"""Checking a candidate against a stored suite or baseline, in place of the plan."""
