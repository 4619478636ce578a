"""Times updates on `qa_grpo.py`'s task: GRPO, LAPO, and GRPO on padded rows.

    python -m experiments.benchmarks.search --model=DIR [--output=FILE]

`--model` is a policy that searches, such as the export of that config with `steps=0`.
The learning rate is 0, so that all contenders play the same episodes in a round. The
padded engine is that of an earlier commit, so this needs the git history.
"""

import functools
import runpy
import subprocess
import sys
import tempfile

from absl import app, flags

from experiments.benchmarks._command import CONFIGS
from experiments.benchmarks._race import race, setting
from experiments.benchmarks._report import report
from experiments.benchmarks._timing import Work

MODEL = flags.DEFINE_string("model", None, "A Hugging Face folder.", required=True)
PADDED = "287f29e"
# The same task, in a form that that engine can play.
TASK = "3eb52ad"
TASK_FILES = "tasks/_qa tasks/_records.py tasks/_sheets.py models/_reply_ends.py"


def updating(model: str, method: str, source: str = "") -> Work:
    """Imports credax only now, from `source` if that is given."""
    sys.path[:0] = [*filter(None, [source]), str(CONFIGS)]
    from credax.cli._config import resolve
    from experiments.benchmarks._updates import updates

    values = runpy.run_path(str(CONFIGS / "qa_grpo.py"))["get_config"]().to_dict()
    values["model"] = {"pretrained": model}
    changes = {"method": method, "optimizer.learning_rate": 0.0}
    changes |= {"micro_batch_size": 1} if source else {}
    return updates(resolve(values, changes), 1)


def main(_: list[str]) -> None:
    root = CONFIGS.parents[1]
    with tempfile.TemporaryDirectory() as source:
        for commit, files in ((PADDED, "."), (TASK, TASK_FILES)):
            paths = (f"credax/{file}" for file in files.split())
            archive = subprocess.check_output(
                ["git", "-C", root, "archive", commit, *paths]
            )
            subprocess.run(["tar", "-xC", source], input=archive, check=True)
        update = functools.partial(functools.partial, updating, MODEL.value)
        figures, rewards = race(
            {
                "grpo": update("grpo"),
                "lapo": update("lapo"),
                "padded": update("grpo", source),
            }
        )
    last = {name: round(float(reward[0]), 4) for name, reward in rewards.items()}
    report(setting() | {"padded_commit": PADDED, "race": figures, "last_reward": last})


if __name__ == "__main__":
    app.run(main)
