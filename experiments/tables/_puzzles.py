"""Long episodes on a grid, played by a pretrained model that sees only the state."""

import dataclasses
from pathlib import Path
from typing import Any

from credax.cli._config import read_config_file, resolve
from credax.papers._design import Arm, Setting, Table
from credax.papers._toys import GIGPO, GRPO, ORACLE, TALLY
from credax.training import changed
from experiments import _store
from experiments._pages import RESULTS

TUNING = RESULTS / "tuning.json"
_FILE = Path(__file__).parents[1] / "configs" / "recommended.py"
_CONFIG = changed(
    resolve(read_config_file(str(_FILE)), {"method": "grpo"}),
    {
        "optimizer.learning_rate": 3e-5,
        "loss.entropy_weight": 0.0,
        "eval.episodes": 256,
        "task_options.eval_seeds": 2**16,
        "task_options.facts": ["effect", "useful"],
    },
)

_TURNS = {"train/turns": "Turns of an episode"}
SOKOBAN = Setting(
    name="sokoban",
    config=_CONFIG,
    token_budget=100_000,
    seeds=(0, 1, 2, 3, 4),
    timed=True,
    watched=_TURNS
    | {
        "train/tried_steps": "Further steps of the environment",
        "eval/seen_in_training": "Held-out starts seen in training",
    },
)
UNTUNED = {
    arm.name: arm
    for arm in (
        GRPO,
        Arm("lookahead", "Lookahead", "lookahead"),
        Arm("graph", "Graph values", "graph"),
        dataclasses.replace(
            GIGPO, options={"divide_by_std": True, "count_turns": True}
        ),
        ORACLE,
        TALLY,
        Arm("taspo", "TASPO", "taspo"),
        Arm("prover", "ProVer", "prover"),
    )
}


def tuned(*names: str) -> tuple[Arm, ...]:
    """Each with what its tuning on Sokoban chose."""
    return tuple(
        dataclasses.replace(UNTUNED[x], changes=_store.read(TUNING)[x]["chosen"])
        for x in names
    )


def _variant(name: str, changes: dict[str, Any], **setting: Any) -> Setting:
    fewer: Any = {"seeds": (0, 1, 2), "timed": False, "watched": _TURNS} | setting
    return dataclasses.replace(
        SOKOBAN, name=name, config=changed(_CONFIG, changes), **fewer
    )


_AS_ON_SOKOBAN = (
    "The model, the batch, and each method's learning rate and entropy bonus are those "
    "of [Sokoban](sokoban.md). Nothing was tuned again."
)
HORIZONS = {
    turns: Table(
        name=f"sokoban_{turns}",
        title=f"Sokoban in {turns} turns",
        setting=_variant(
            f"sokoban_{turns}",
            {"task_options.max_turns": turns},
            token_budget=budget,
        ),
        arms=tuned("grpo", "graph"),
        notes=(
            _AS_ON_SOKOBAN,
            "The levels are the same too. Their shortest solutions have 2 to 8 moves.",
        ),
    )
    for turns, budget in ((5, 25_000), (15, 50_000))
}
TABLES = (
    Table(
        name="sokoban",
        title="Leaderboard on Sokoban",
        setting=SOKOBAN,
        arms=tuned("grpo", "lookahead", "graph", "gigpo", "oracle"),
        notes=(
            "The policy is the model's first four layers. It sees only the present "
            "state, and has 40 turns on a floor of 4 by 4 with one box. Only a win is "
            "paid.",
            "The task and the temperature come from a one-seed trial of GRPO, graph "
            "values and lookahead, on levels from another generator. Each method then "
            "had the same four runs, on another seed and other held-out levels, to "
            "choose its learning rate and entropy bonus.",
            "GiGPO has the form of its authors' scripts. The oracle is told whether "
            "each move brought the win nearer.",
            "A held-out level is rarely trained on, but the brief view of many levels "
            "is the same.",
            "Each run had one core to itself, with other work on the other.",
        ),
    ),
    Table(
        name="frozen_lake",
        title="Leaderboard on FrozenLake",
        setting=_variant(
            "frozen_lake",
            {"task_options.make": "credax.tasks:FrozenLake"},
            token_budget=50_000,
        ),
        arms=tuned("grpo", "lookahead", "graph", "gigpo"),
        notes=(
            "The lake is 6 by 6, with five holes, and does not slip. An episode ends "
            "at the goal, in a hole, or after 40 turns. Only a win is paid.",
            _AS_ON_SOKOBAN,
            "A player who walks straight at the goal, whatever the holes, wins about "
            "six lakes in ten.",
        ),
    ),
    Table(
        name="sokoban_others",
        title="Tally, TASPO and ProVer on Sokoban",
        setting=_variant("sokoban_others", {}),
        arms=tuned("grpo", "tally", "taspo", "prover"),
        notes=(
            "The setting and the tuning are those of [Sokoban](sokoban.md), with its "
            "first three seeds. GRPO was run again beside these methods.",
            "TASPO's hint is the moves of a sibling that won, with no analyser. Its "
            "loss is that of the other arms, so this is not its paper's full method.",
            "ProVer's judge is exact: it knows which moves brought the win nearer.",
        ),
    ),
    Table(
        name="sokoban_whole",
        title="Sokoban with all 30 layers",
        setting=_variant("sokoban_whole", {"model.keep_layers": 30}),
        arms=tuned("grpo", "graph"),
        notes=(
            "All but the number of layers is as on [Sokoban](sokoban.md). The learning "
            "rates and the temperature were chosen for four layers, and not again.",
        ),
    ),
)
