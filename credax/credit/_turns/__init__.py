"""Credit from what the task says of each turn."""
