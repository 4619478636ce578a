"""The leaderboard on real text, with SmolLM2-135M."""

from pathlib import Path

from credax.cli._config import read_config_file, resolve
from experiments.tables._design import Setting, Table
from experiments.tables._hops import DIFFERENCE, GIGPO, GRPO, TALLY

_CONFIG = Path(__file__).parents[1] / "configs/twc_long.py"

# The budget is under what GRPO spends, since the rate has decayed by then.
TWC = Setting(
    name="twc",
    config=resolve(read_config_file(str(_CONFIG)), {}),
    token_budget=20_000,
    seeds=(0, 1, 2),
)
TABLE = Table(
    name="twc",
    title="Leaderboard on a text game",
    setting=TWC,
    arms=(GRPO, GIGPO, TALLY, DIFFERENCE),
    notes=(
        "The config is `experiments/configs/twc_long.py`: TextWorldExpress's `twc`, "
        "with one room, one object and six turns. Only a win is paid.",
        "The learning rate and the number of updates were chosen for GRPO, on these "
        "games. No other method is tuned.",
        "All methods gain most in the first 8 updates. There is no oracle to say how "
        "much room that leaves for better credit.",
        "Difference rewards fork: they play on from each turn with another action.",
        "Each run had one core, with other work on the other.",
    ),
)
