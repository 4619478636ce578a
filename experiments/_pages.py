"""Where results and their pages lie, and the templates that join them."""

from pathlib import Path
from typing import Any

import jinja2

_HERE = Path(__file__).parent
RESULTS, DOCS = _HERE / "results", _HERE.parent / "docs"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(values)
