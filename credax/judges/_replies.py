"""Finds the verdict, step, reason and confidence in a reply, without guessing."""

import contextlib
import re
from typing import Annotated, Any, TypeVar

import pydantic

_VERDICT_FIELD = re.compile(r'"verdict"\s*:')
_MARKUP = r"""[ \t"'`*]*"""
_OBJECT_START = re.compile(r'\{\s*"')

M = TypeVar("M", bound=pydantic.BaseModel)


def verdict_format(options: tuple[str, ...]) -> dict[str, object]:
    """A `response_format` that allows only the options."""
    verdict = {"type": "string", "enum": list(options)}
    return reply_format("verdict", {"verdict": verdict})


def reply_format(name: str, properties: dict[str, Any]) -> dict[str, object]:
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return schema_format(name, schema)


def schema_format(name: str, schema: dict[str, Any]) -> dict[str, object]:
    return {
        "type": "json_schema",
        "json_schema": {"name": name, "strict": True, "schema": schema},
    }


def find_option(reply: str, options: tuple[str, ...]) -> int | None:
    """The option that the reply opens with, after any reasoning, as a phrase apart.

    Examples:
        >>> [find_option(r, ("no", "yes")) for r in ("**Yes.** It did", "No idea")]
        [1, None]
    """
    text = _VERDICT_FIELD.split(reply.rpartition("</think>")[2], 1)[-1].strip()
    for index in sorted(range(len(options)), key=lambda i: -len(options[i])):
        option = re.escape(options[index])
        ending = rf"(?:[.,:;!]{_MARKUP}(?:\s|$)|[}}(\u2013\u2014\r\n]|-\s|$)"
        if re.match(rf"{_MARKUP}{option}{_MARKUP}{ending}", text, re.IGNORECASE):
            return index
    return None


class Written(pydantic.BaseModel, strict=True, str_strip_whitespace=True):
    step: int
    reason: Annotated[str, pydantic.Field(min_length=1)]
    confidence: Annotated[float, pydantic.Field(ge=0, le=1)]


def finding_format(steps: list[int]) -> dict[str, object]:
    """A `response_format` in which the reasoning comes before the step."""
    text = {"type": "string"}
    return reply_format(
        "finding",
        dict.fromkeys(("cause", "fix", "outcome"), text)
        | {"step": {"type": "integer", "enum": steps}}
        | {"reason": text, "confidence": {"type": "number"}},
    )


def find_written(reply: str) -> Written | None:
    """The finding that ends the reply.

    Examples:
        >>> find_written('So: {"step": 2, "reason": "A typo.", "confidence": 0.5}')
        Written(step=2, reason='A typo.', confidence=0.5)
    """
    return last_object(reply, Written)


def last_object(reply: str, form: type[M]) -> M | None:
    """The object that ends the reply. An earlier one may be a draft or a quotation."""
    text = reply.rstrip().removesuffix("```")
    for start in _OBJECT_START.finditer(text):
        with contextlib.suppress(ValueError):
            return form.model_validate_json(text[start.start() :])
    return None
