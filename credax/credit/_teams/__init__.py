"""Credit for the agents of a team."""
