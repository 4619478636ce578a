"""Methods that credit memories, skills, reasoning steps or parameters."""
