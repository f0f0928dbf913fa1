"""The reference: cases, results, the table of functions, and backpropagation as plain loops."""
