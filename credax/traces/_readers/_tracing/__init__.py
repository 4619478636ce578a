"""What tracing tools export: the calls of a model, from which an episode is rebuilt."""

from credax.traces._readers._tracing._langfuse import LANGFUSE_ROWS, LANGFUSE_TRACES
from credax.traces._readers._tracing._langsmith import LANGSMITH
from credax.traces._readers._tracing._otel import OTEL

FORMATS = (LANGSMITH, LANGFUSE_ROWS, LANGFUSE_TRACES, OTEL)
