"""What coding agents write: as a rule, one episode in a file."""

from credax.traces._readers._agents._exchanges import GEMINI, RESPONSES

FORMATS = (RESPONSES, GEMINI)
