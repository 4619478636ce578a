"""Credit from whole episodes' outcomes."""
