"""Rules that credit something other than a turn or an agent."""
