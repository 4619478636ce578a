"""What coding agents write: as a rule, one episode in a file."""

from credax.traces._readers._format import Format

FORMATS: tuple[Format, ...] = ()
