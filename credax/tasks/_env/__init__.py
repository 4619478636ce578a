"""Any environment with `reset` and `step`, and some that are ready to run."""
