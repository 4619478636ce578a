"""A table for each paper: the check that fits a toy task, and its controls."""
