"""The token task: multi-hop search."""
