"""Kernels and their plain versions: sound ones, and ones with planted faults."""
