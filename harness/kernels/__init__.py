"""Candidates from functions that PyTorch or JAX differentiates, and from plain versions."""
