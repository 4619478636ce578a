"""Rules that share a team's reward among its agents, a file for each paper."""
