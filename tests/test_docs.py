import dataclasses
import json
import re
import runpy
import sys

import nbclient
import nbformat
import pytest

from credax.cli import main
from credax.tasks import QA, Hops
from credax.training import Config
from tests.support import ROOT


def python_blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_notebooks_run(path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=ROOT)
    assert notebook.cells[-1].outputs


def test_the_readme_example_gives_what_it_says(tmp_path):
    (tmp_path / "example.py").write_text(python_blocks("README.md")[0])
    names = runpy.run_path(str(tmp_path / "example.py"))
    assert names["alone"].values.tolist() == [0, 0, 0]
    assert names["shared"].values.tolist() == [0.5, 0.5, 0]
    assert names["advantages"].shape == (2, 3)


def test_the_documented_method_and_task_train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text("\n".join(python_blocks("docs/extending.md")))
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    [command] = re.findall(r"```sh\ncredax (.*?)```", page, re.DOTALL)
    main([*command.replace("\\", "").split(), "--workdir=run"])
    rows = list(
        map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    )
    assert rows[0]["eval/success"] < 0.5 and rows[-1]["eval/success"] > 0.8


@pytest.mark.parametrize(
    ("cls", "page"), [(Config, "config"), (Hops, "tasks"), (QA, "tasks")]
)
def test_every_option_is_documented(cls, page):
    def names(cls):
        for field in dataclasses.fields(cls):
            yield from (
                names(field.type)
                if dataclasses.is_dataclass(field.type)
                else [field.name]
            )

    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in names(cls) if f"`{name}`" not in text] in (
        [],
        ["tokenizer"],
    )
