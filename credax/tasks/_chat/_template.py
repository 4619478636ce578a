"""Chat templates: rendering them, and those for models that lack one or its tools."""

import copy
import datetime
import functools
import re
from typing import Any

import jinja2

from credax._core.checks import InputError
from credax.models import Tokenizer

# An observation, then `>` and a command on one line.
LINES = r"""{{ start }}{% for m in messages %}{{ {
'system': m.content ~ '\n\n',
'user': m.content ~ '\n>',
'assistant': ' ' ~ m.content ~ '\n'}[m.role] }}{% endfor %}"""
# For a model that was never taught a chat.
PLAIN = r"""{{ start }}{% for m in messages %}{{ m.content
~ (eos_token or '') * (m.role == 'assistant') ~ '\n' }}{% endfor %}"""

# Templates that print today's date would make runs differ by the day.
_DATE = datetime.datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_GREETING = {"role": "user", "content": "Hello."}
_SCHEMA = {
    "type": "function",
    "function": {"name": "wait", "description": "", "parameters": {"properties": {}}},
}

# Rewrites calls and results as ordinary messages, in the tags that Qwen uses, before
# the model's own template reads them. A chat without either stays as it is.
_ADD_TOOLS = r"""
{%- if tools or messages | selectattr('tool_calls') | list
  or messages | selectattr('role', 'equalto', 'tool') | list %}
  {%- set plain = namespace(system='', messages=[], text='') %}
  {%- for message in messages %}
    {%- set plain.text = message.content or '' %}
    {%- for call in message.tool_calls or [] %}
      {%- set call = {'name': call.function.name,
        'arguments': call.function.arguments} %}
      {%- set plain.text = plain.text ~ ('\n' if plain.text else '')
        ~ '<tool_call>\n' ~ (call | tojson) ~ '\n</tool_call>' %}
    {%- endfor %}
    {%- if message.role == 'tool' %}
      {%- set plain.text = '<tool_response>\n' ~ plain.text ~ '\n</tool_response>' %}
      {%- if not loop.first and loop.previtem.role == 'tool' %}
        {%- set plain.text = plain.messages[-1].content ~ '\n' ~ plain.text %}
        {%- set plain.messages = plain.messages[:-1] %}
      {%- endif %}
    {%- endif %}
    {%- if loop.first and message.role == 'system' %}
      {%- set plain.system = plain.text %}
    {%- else %}
      {%- set role = 'user' if message.role == 'tool' else message.role %}
      {%- set plain.messages = plain.messages
        + [{'role': role, 'content': plain.text}] %}
    {%- endif %}
  {%- endfor %}
  {%- if tools %}
    {%- set plain.system = plain.system ~ ('\n\n' if plain.system else '')
      ~ 'You can call these functions:\n'
      ~ (tools | map(attribute='function') | map('tojson') | join('\n'))
      ~ '\nPut each call, as JSON with "name" and "arguments", in <tool_call> tags.' %}
  {%- endif %}
  {%- set system = [{'role': 'system', 'content': plain.system}] %}
  {%- set messages = (system if plain.system else []) + plain.messages %}
{%- endif %}""".lstrip()


def render_chat(
    tokenizer: Tokenizer, messages: list[Any], template: str = "", **options: Any
) -> str:
    """Renders a chat in the given template or the model's, on a fixed date."""
    template = template or tokenizer.get_chat_template(tools=options.get("tools"))
    try:
        return tokenizer.apply_chat_template(
            messages,
            chat_template=_undated(template),
            tokenize=False,
            **{"date_string": _DATE.strftime("%d %b %Y")} | options,
        )
    except jinja2.TemplateError as error:
        raise InputError(f"the chat template failed: {error}") from error


@functools.lru_cache(maxsize=8)
def _undated(template: str) -> str:
    return _TODAY.sub(lambda x: repr(_DATE.strftime(x[2])), template)


def with_tools(tokenizer: Tokenizer, template: str = "") -> Tokenizer:
    """A copy whose template, or else `template`, shows `tools` to the model."""
    if not (template or tokenizer.chat_template):
        raise InputError(
            "the model has no chat template; use an instruction-tuned one, or set "
            "task_options.chat_template"
        )
    if template and "{" not in template:
        raise InputError(f"chat_template must be Jinja text, not {template!r:.80}")
    twin = copy.deepcopy(tokenizer)
    twin.chat_template = template or tokenizer.get_chat_template(tools=[])
    without, given = (
        render_chat(twin, [_GREETING], tools=tools) for tools in (None, [_SCHEMA])
    )
    if given == without:
        twin.chat_template = _ADD_TOOLS + twin.chat_template
    return twin
