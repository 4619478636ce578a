"""Token tasks in pure JAX, whose truth is known."""
