"""Reads other people's logs, recognising each record by its shape."""

from credax.traces._readers._files import Source, read_episodes

__all__ = ["Source", "read_episodes"]
