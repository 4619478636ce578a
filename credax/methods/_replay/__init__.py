"""Credit from playing an episode again with parts of it changed."""
