"""Prints a benchmark's figures, and saves them if asked."""

import json
from pathlib import Path
from typing import Any

from absl import flags

OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")


def report(results: dict[str, Any]) -> None:
    text = json.dumps(results, indent=2)
    print(text)
    if OUTPUT.value:
        Path(OUTPUT.value).write_text(text + "\n")
