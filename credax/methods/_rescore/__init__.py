"""Credit from scoring an episode again with parts of it changed."""
