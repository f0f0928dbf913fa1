"""Recording a user's function on a tape, from PyTorch, JAX or NumPy, or by finite differences."""
