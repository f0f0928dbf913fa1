"""Independent ways to reach a case's result, and the rounding envelope around it."""
