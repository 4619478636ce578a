"""What tracing tools export: the calls of a model, from which an episode is rebuilt."""

from credax.traces._readers._tracing._otel import OTEL

FORMATS = (OTEL,)
