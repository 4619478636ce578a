"""Rules for a single agent, a file for each paper."""
