"""Times updates on `qa_grpo.py`'s task: GRPO, LAPO, and GRPO on padded rows.

    python -m experiments.benchmarks.search --model=DIR [--output=FILE]

`--model` is a policy that searches, such as the export of that config with `steps=0`.
The learning rate is 0, so that all contenders play the same episodes in a round. The
padded engine is that of an earlier commit, so this needs the git history.
"""

import functools
import runpy
import shutil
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
# Today's task, for that engine to play.
TASK_FILES = (
    "credax/tasks/_qa/*.py",
    "credax/tasks/_records.py",
    "credax/tasks/_sheets.py",
    "credax/models/_reply_ends.py",
)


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
        archive = subprocess.check_output(
            ["git", "-C", root, "archive", PADDED, "credax"]
        )
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        for file in (x for pattern in TASK_FILES for x in root.glob(pattern)):
            shutil.copy(file, source / file.relative_to(root))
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
