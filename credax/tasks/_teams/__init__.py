"""Team shapes, and the tasks that any of them can play."""
