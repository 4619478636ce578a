"""Methods for teams, a file for each paper."""
