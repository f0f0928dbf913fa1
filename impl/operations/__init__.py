"""Any function of arrays: its case and its description, and the built-in ones as plain loops."""
