"""Checks and times the engine on whatever device JAX finds; see `check`."""
