"""The leaderboards on real text, with SmolLM2-135M."""

from pathlib import Path

from credax._core.environment import write_whole
from credax.cli._config import read_config_file, resolve
from credax.papers._design import Setting, Table
from credax.papers._toys import DIFFERENCE, GIGPO, GRPO, IGPO, LAPO, TALLY
from credax.training import (
    Config,
    EvalConfig,
    LossConfig,
    ModelConfig,
    OptimizerConfig,
    WarmStartConfig,
)

_CONFIGS = Path(__file__).parents[1] / "configs"


def _two_hop_files() -> dict[str, list[str]]:
    """Copied to a relative path, so that stored runs carry on in another checkout."""
    options = read_config_file(str(_CONFIGS / "qa_grpo.py"))["task_options"]
    copies = {
        x: f"runs/data/two_hops/{x}.jsonl" for x in options if x.endswith("_files")
    }
    for name, copy in copies.items():
        write_whole(Path(copy), Path(options[name][0]).read_bytes())
    return {name: [copy] for name, copy in copies.items()}


# Each budget is under what GRPO spends.
TWC = Setting(
    name="twc",
    config=resolve(read_config_file(str(_CONFIGS / "twc_long.py")), {}),
    token_budget=20_000,
    seeds=(0, 1, 2),
    timed=True,
)
TWO_HOPS = Setting(
    name="two_hops",
    config=Config(
        task="qa",
        task_options={
            "protocol": "lines",
            "max_searches": 2,
            "top_k": 2,
            "passage_tokens": 64,
            "max_action_tokens": 16,
        },
        method="grpo",
        steps=20,
        batch_size=4,
        model=ModelConfig(
            pretrained=TWC.config.model.pretrained, freeze_embeddings=True
        ),
        warm_start=WarmStartConfig(
            steps=4,
            batch_size=2,
            optimizer=OptimizerConfig(learning_rate=1e-4, warmup_steps=0),
        ),
        optimizer=OptimizerConfig(learning_rate=2e-5, warmup_steps=0, decay_steps=80),
        loss=LossConfig(kl_weight=0.0),
        eval=EvalConfig(every=10, temperature=0.0),
    ),
    token_budget=26_000,
    seeds=(0, 1, 2),
    timed=True,
    make_files=_two_hop_files,
)

_FORKS = "Difference rewards fork: they play on from each turn with another action."
_ONE_CORE = "Each run had one core, with other work on the other."

TABLES = (
    Table(
        name="two_hops",
        title="Leaderboard on two-hop search",
        setting=TWO_HOPS,
        arms=(GRPO, LAPO, IGPO, GIGPO, TALLY, DIFFERENCE),
        notes=(
            "These are the first 20 updates of `experiments/configs/qa_grpo.py`: real "
            "2WikiMultihopQA questions, two searches with BM25, and F1 as the reward. "
            "Success is exact match, with greedy decoding.",
            "The task, the warm start and the learning rate were chosen for GRPO, on "
            "these questions. No other method is tuned.",
            "LAPO and IGPO score the gold answer. " + _FORKS,
            _ONE_CORE + " Seed 0 had a slower CPU than the others, for all methods.",
        ),
    ),
    Table(
        name="twc",
        title="Leaderboard on a text game",
        setting=TWC,
        arms=(GRPO, GIGPO, TALLY, DIFFERENCE),
        notes=(
            "The config is `experiments/configs/twc_long.py`: TextWorldExpress's "
            "`twc`, with one room, one object and six turns. Only a win is paid.",
            "The learning rate and the number of updates were chosen for GRPO, on "
            "these games. No other method is tuned.",
            "All methods gain most in the first 8 updates. There is no oracle to say "
            "how much room that leaves for better credit.",
            _FORKS,
            _ONE_CORE,
        ),
    ),
)
