"""Multi-hop search."""
