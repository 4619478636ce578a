"""Which methods run on which tasks and trainers, by the checks that a run makes."""

import json
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import transformers

from credax import bridge, tasks
from credax.judges import ExactJudge, OpenAIJudge
from credax.methods import METHODS, methods_that_fit

_PAGE = {"title": "Gull", "paragraph_text": "It sails north.", "is_supporting": True}
_RECORD = {"answer": "1", "paragraphs": [_PAGE | {"idx": 0}]}
_CHAIN = {"question_decomposition": [{"question": "Gull", "paragraph_support_idx": 0}]}
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


_METHODS = {
    "qa": (
        "abseeker capf copes counterfactual_shapley difference dr_grpo gigpo graph "
        "grpo iapo igpo lapo monte_carlo mt_grpo oracle ppo prover rloo s3_r1 scribe "
        "searchart shapley shuffled spader tally taspo turn_rloo"
    ),
    "qa_team": "agent_shapley dac sharp",
    "math_team": (
        "c3 ccpo ccpo_voting ilr marginal_pg masked_critic reward_and_blame sepo"
    ),
    "sessions": "attrimem",
    "env": "lookahead",
    "env_sequence": "skillrise",
    "solutions": "lca",
}
TEXT_TASKS = {name: task for task, names in _METHODS.items() for name in names.split()}


def grid() -> tuple[list[str], list[list[str]]]:
    """The header, and a row for each method."""
    with tempfile.TemporaryDirectory() as folder:
        columns = {name: _cells(x) for name, x in _tasks(Path(folder)).items()}
    columns["verl, TRL, tunix"] = dict.fromkeys(bridge.METHODS, "yes")
    rows = [
        [f"[`{name}`](methods.md#{name})", *(x.get(name, "") for x in columns.values())]
        for name in sorted(METHODS)
    ]
    return ["Method", *columns], rows


def _cells(variants: list[Any]) -> dict[str, str]:
    judge = OpenAIJudge(model="judge", url="http://localhost")  # It is never asked.
    judged = {x: "judge" for task in variants for x in methods_that_fit(task, judge)}
    return judged | {
        x: "yes" for task in variants for x in methods_that_fit(task, ExactJudge())
    }


def _tasks(folder: Path) -> dict[str, list[Any]]:
    """Each with the options that let more methods in."""
    text: dict[str, Any] = {"tokenizer": _tokenizer()}
    files = {}
    for name in ("train_files", "eval_files"):
        records = [{"prompt": f"{name} {n}", "question": f"{name} {n}"} for n in (0, 1)]
        lines = (json.dumps(x | _RECORD | _CHAIN) + "\n" for x in records)
        (path := folder / f"{name}.jsonl").write_text("".join(lines))
        files[name] = (str(path),)
    read: dict[str, Any] = text | files
    agent: dict[str, Any] = read | {"run": _agent, "can_fork": True}
    shapes = [x for x in tasks.TEAMS if x != "searcher"]
    return {
        "`qa`": [tasks.QA(**read, feedback=x) for x in (False, True)],
        "`tools`": [tasks.Tools(**read, tools=(_look,), reward=_reward, can_fork=True)],
        "`env`": [
            tasks.Env(**text, make=tasks.Sokoban, admissible=True, facts=("useful",))
        ],
        "`agent`": [tasks.Agent(**agent)],
        "`agent` with roles": [tasks.Agent(**agent, roles=("planner", "solver"))],
        "`qa_team`, `math_team`": [
            tasks.QATeam(**read, team="searcher"),
            *(tasks.MathTeam(**read, team=x) for x in shapes),
            tasks.MathTeam(**read, team_options={"ratings": True}),
        ],
    }


def _tokenizer() -> Any:
    bytes_only = tokenizers.ByteLevelBPETokenizer()
    bytes_only.train_from_iterator([], special_tokens=["<end>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(bytes_only.to_str()),
        eos_token="<end>",
        chat_template=_TEMPLATE,
    )


def _look() -> str:
    """Looks around."""
    return ""


def _reward(*_: Any) -> float:
    return 0.0


def _agent(client: Any, record: dict[str, Any]) -> float:
    messages = [{"role": "user", "content": record["prompt"]}]
    client.chat.completions.create(model="planner", messages=messages)
    return 0.0
