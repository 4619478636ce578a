"""What benchmarks and trainers write: many rewarded episodes in a file."""

from credax.traces._readers._format import Format

FORMATS: tuple[Format, ...] = ()
