"""Chat templates in the styles of Qwen and Llama, and a small task to use them."""

import jax
import jax.numpy as jnp

from credax.rollout import demonstrate
from credax.tasks import Tools, turn_text
from tests.support import write_lines

_QWEN = r"""
{{- '<|start|>system\nTools: ' ~ (tools | tojson) ~ '<|end|>\n' if tools }}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {{- '<|start|>user' if loop.previtem.role != 'tool' }}
    {{- '\n<tool_response>\n' ~ m.content ~ '\n</tool_response>' }}
    {{- '<|end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- else %}
    {%- set text = CONTENT %}
    {{- '<|start|>' ~ m.role ~ '\n' ~ text }}
    {%- for call in m.tool_calls %}
      {{- '\n' if text or not loop.first }}
      {{- '<tool_call>\n' ~ (call.function | tojson) ~ '\n</tool_call>' }}
    {%- endfor %}
    {{- '<|end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|start|>assistant\nOPENING' if add_generation_prompt }}
""".strip()
_DROP = "m.content if loop.last else m.content.split('</think>')[-1].lstrip()"

APPENDS = _QWEN.replace("CONTENT", "m.content").replace("OPENING", "")
DROPS = _QWEN.replace("CONTENT", _DROP).replace("OPENING", "")
OPENS_AND_DROPS = _QWEN.replace("CONTENT", _DROP).replace("OPENING", r"<think>\n")
BARE_JSON = r"""
{{- '<|start|>system\n' ~ (tools | tojson) ~ '<|end|>' if tools }}
{%- for m in messages %}
  {{- '<|start|>' ~ m.role ~ '\n' }}
  {%- if m.tool_calls %}
    {%- set f = m.tool_calls[0].function %}
    {{- {'name': f.name, 'parameters': f.arguments} | tojson }}
  {%- else %}
    {{- m.content | tojson if m.role == 'tool' else m.content }}
  {%- endif %}
  {{- '<|end|>' }}
{%- endfor %}
{{- '<|start|>assistant\n' if add_generation_prompt }}
""".strip()


def add(a: int, b: int = 1) -> int:
    """Adds two numbers."""
    return a + b


def says_answer(answer, record):
    return answer == str(record.get("answer"))


def calls(*made, content=""):
    entries = [{"name": name, "arguments": arguments} for name, arguments in made]
    made = [{"type": "function", "function": entry} for entry in entries]
    return {"role": "assistant", "content": content, "tool_calls": made}


def says(text):
    return {"role": "assistant", "content": text}


def make_task(tokenizer, folder, script=(), *, prompt="Add 2 and 3.", **changes):
    """One problem, whose demonstration is `script`."""
    record = {"prompt": prompt, "answer": 5, "demonstration": list(script)}
    options = {
        "tools": (add,),
        "reward": says_answer,
        "train_files": (write_lines(folder / "train.jsonl", [record]),),
        "eval_files": (write_lines(folder / "eval.jsonl", [record | {"prompt": "?"}]),),
        "chat_template": APPENDS,
        "max_turns": 3,
        "max_calls": 2,
        "max_action_tokens": 200,
        "result_tokens": 160,
    }
    return Tools(tokenizer=tokenizer, **(options | changes))


def act_out(task, episodes=1):
    return demonstrate(jax.random.key(0), task, jnp.zeros(episodes, int))


def results(task, episode):
    turns = range(int(episode.turn_mask.sum()))
    return [turn_text(task, episode, turn, action=False) for turn in turns]
