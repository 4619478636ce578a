"""What benchmarks and trainers write: many rewarded episodes in a file."""

from credax.traces._readers._evaluations._inspect import INSPECT
from credax.traces._readers._evaluations._nemo_gym import NEMO_GYM
from credax.traces._readers._evaluations._tau import TAU, TAU2
from credax.traces._readers._evaluations._trl import TRL
from credax.traces._readers._evaluations._verifiers import VERIFIERS, VERIFIERS_TRACES
from credax.traces._readers._evaluations._verl import VERL

FORMATS = (TAU, TAU2, INSPECT, NEMO_GYM, VERIFIERS, VERIFIERS_TRACES, VERL, TRL)
