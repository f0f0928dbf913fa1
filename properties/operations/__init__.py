"""The family of operations: any function of arrays, built in or the user's own."""
