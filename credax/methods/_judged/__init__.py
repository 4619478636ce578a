"""Credit from a judge's labels."""
