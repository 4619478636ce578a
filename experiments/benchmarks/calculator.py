"""Trains a copy of the calculator config, and then one update through each probe.

    python -m experiments.benchmarks.calculator [--judge_url=URL] [--output=FILE]

A run that is stopped carries on from `--folder`.
"""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from absl import app, flags

from experiments.benchmarks._report import report

FOLDER = flags.DEFINE_string("folder", "runs/calculator", "For the copy and its runs.")
JUDGE_URL = flags.DEFINE_string(
    "judge_url", None, "An OpenAI-compatible server, for one more update."
)

CONFIG = Path(__file__).parents[1] / "configs/calculator.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGED = {"method": "mt_grpo", "method_options.label": "useful"}
JUDGED["judge_options.model"] = MODEL
PROBES: dict[str, dict[str, Any]] = {
    "fork": {"method": "monte_carlo", "method_options.continuations": 1},
    "replay": {"method": "difference"},
    "local judge": JUDGED | {"judge": "local"},
}
# Without a KL term, any gradient is the method's.
ONE_UPDATE = {"steps": 1, "eval.episodes": 8, "loss.kl_weight": 0}


def run(name: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    folder = Path(FOLDER.value)
    command = [sys.executable, "-m", "credax", "train", f"--config={CONFIG.name}"]
    command += [f"--config.{option}={value}" for option, value in options.items()]
    subprocess.run([*command, f"--workdir={name}"], cwd=folder, check=True)
    lines = (folder / name / "metrics.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def main(argv: list[str]) -> None:
    Path(FOLDER.value).mkdir(parents=True, exist_ok=True)
    shutil.copy(CONFIG, FOLDER.value)
    results: dict[str, Any] = {"metrics": run("lapo", {})}
    results["peak_resident_kib"] = resource.getrusage(
        resource.RUSAGE_CHILDREN
    ).ru_maxrss

    probes = dict(PROBES)
    if JUDGE_URL.value:
        server = {"url": JUDGE_URL.value, "constrain": True, "timeout": 600}
        probes["judge on a server"] = JUDGED | {"judge": "openai"}
        probes["judge on a server"] |= {
            f"judge_options.{k}": x for k, x in server.items()
        }
    results["probes"] = {
        name: {"method": options["method"]} | run(name, options | ONE_UPDATE)[1]
        for name, options in probes.items()
    }
    report(results)


if __name__ == "__main__":
    app.run(main)
