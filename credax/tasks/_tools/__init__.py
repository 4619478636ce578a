"""The `tools` task: a chat with the functions that a user brings."""
