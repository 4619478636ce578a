"""Every text task against the chat templates that the model families publish."""

import copy
import importlib.resources
import json

import pytest
import tokenizers
import transformers

from credax.tasks import (
    Agent,
    Env,
    MathTeam,
    QATeam,
    Sessions,
    Tools,
    encode_chat,
    turn_text,
)
from tests.support import (
    MATH_OPTIONS,
    QA_OPTIONS,
    QA_TEAM_OPTIONS,
    act,
    seen_before,
    small_qa,
    write_lines,
)

CHATML = "<|im_start|> <|im_end|>"
LLAMA = "<|begin_of_text|> <|eot_id|> <|start_header_id|> <|end_header_id|> <|eom_id|>"
MISTRAL = "<s> </s> [INST] [/INST] [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS]"
# The start token, the end of a reply, and other special tokens.
FAMILIES = {
    "qwen2_5": CHATML,
    "qwen3": CHATML,
    "qwen3_thinking_2507": CHATML,
    "smollm2": CHATML,
    "smollm3": CHATML,
    "llama3_1": LLAMA,
    "llama3_2": LLAMA,
    "gemma3": "<bos> <end_of_turn> <start_of_turn>",
    "mistral": MISTRAL,
    "mistral_7b_v0_3": MISTRAL,
    "mistral_nemo": MISTRAL,
}
THOUGHT = "<think>\nMy private plan.\n</think>\n\n"


BRACKETS = "{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' }}{% endfor %}"


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tokenizer):
    start, end, *others = FAMILIES[request.param].split()
    own = transformers.PreTrainedTokenizerFast(
        tokenizer_object=copy.deepcopy(tokenizer.backend_tokenizer),
        bos_token=start,
        eos_token=end,
    )
    own.add_tokens(others, special_tokens=True)
    folder = importlib.resources.files("trl") / "chat_templates"
    own.chat_template = (folder / f"{request.param}.jinja").read_text(encoding="utf-8")
    own.family = request.param
    return own


def served(task, messages, **options):
    """By `transformers` alone, on the date that credax fixes."""
    tokenizer = task._format.tokenizer
    return tokenizer.apply_chat_template(
        [{"role": x[0], "content": x[1]} if type(x) is tuple else x for x in messages],
        chat_template=tokenizer.chat_template.replace(
            'strftime_now("%d %B %Y")', '"26 July 2024"'
        ),
        date_string="26 Jul 2024",
        add_generation_prompt=True,
        tokenize=False,
        **task.template_options | options,
    )


def opens_thought(task):
    return served(task, [("user", "?")]).endswith("<think>\n")


def saying(task, text, end=True):
    """What the policy writes so that its message is `text`."""
    if opens_thought(task):
        text = (
            text.removeprefix("<think>\n") if "<think>" in text else "</think>" + text
        )
    if task.tokenizer.family in ("mistral", "mistral_7b_v0_3") and text[0] != "[":
        text = " " + text
    return text + task.tokenizer.eos_token * end


class Cellar:
    told = None

    def reset(self, seed):
        Cellar.told = []
        return "It is dark.", {}

    def step(self, action):
        self.told.append(action)
        return f"Lamp {len(self.told)} flickers.", float(action == "go"), False, {}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, 9),
        ({"keep_turns": 1}, 1),
        ({"template_options": {"enable_thinking": False}}, 9),
    ],
    ids=["whole", "window", "unthinking"],
)
def test_env_shows_what_the_template_serves(family, options, kept):
    task = Env(
        tokenizer=family, make=Cellar, system_prompt="Play.", max_turns=3, **options
    )
    thinks = "template_options" not in options or opens_thought(task)
    texts = [THOUGHT * thinks + "light", THOUGHT * thinks + "go"]
    episode = act(task, *(saying(task, text) for text in texts))
    assert Cellar.told == ["light", "go", ""]
    turns = [
        [("assistant", text), ("user", f"Lamp {n} flickers.")]
        for n, text in enumerate(texts, 1)
    ]
    for turn in range(3):
        shown = [message for pair in turns[:turn][-kept:] for message in pair]
        chat = [("system", "Play."), ("user", "It is dark."), *shown]
        assert seen_before(task, episode, turn) == served(task, chat)
    assert episode.context.max() < task.spec.max_contexts


def test_without_history_only_the_observation_is_shown(family):
    task = Env(tokenizer=family, make=Cellar, system_prompt="Play.", history=False)
    episode = act(task, saying(task, "light"))
    chat = [("system", "Play."), ("user", "Lamp 1 flickers.")]
    assert seen_before(task, episode, 1) == served(task, chat)


@pytest.mark.parametrize("pattern", ["", "<act>(.*?)</act>"])
def test_an_unfinished_thought_moves_nothing(family, pattern):
    task = Env(tokenizer=family, make=Cellar, action_pattern=pattern, max_turns=1)
    episode = act(task, saying(task, "<think>\nNot <act>go</act>, as", end=False))
    assert Cellar.told == [""] and episode.info["malformed"][0] and not episode.returns


def test_lines_begin_with_the_start_token_where_the_model_expects_one(family):
    expected = family.bos_token * ("bos_token" in family.chat_template)
    task = Env(tokenizer=family, make=Cellar, protocol="lines")
    assert seen_before(task, act(task), 0) == f"{expected}It is dark.\n>"
    task = small_qa(family, protocol="lines", prompt=None)
    assert seen_before(task, act(task), 0).startswith(f"{expected}Question: ")


def pier(ferry: int) -> str:
    """Finds a ferry's pier."""
    return f"P{ferry}"


def call_of(task, *ferries):
    """As each family's documentation has its model write them."""
    calls = [{"name": "pier", "arguments": {"ferry": n}} for n in ferries]
    if task.tokenizer.family.startswith("llama"):
        return "; ".join(map(json.dumps, calls)).replace("arguments", "parameters")
    if task.tokenizer.family.startswith("mistral_"):
        listed = [call | {"id": f"abcdefgh{n}"} for n, call in enumerate(calls)]
        space = " " * (task.tokenizer.family == "mistral_7b_v0_3")
        return f"[TOOL_CALLS]{space}{json.dumps(listed)}"
    return "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls)


def prompt_files(folder, prompt="Which pier?"):
    records = {"train": {"prompt": prompt}, "eval": {"prompt": "Other."}}
    return {
        f"{name}_files": (write_lines(folder / f"{name}.jsonl", [record]),)
        for name, record in records.items()
    }


def tools_task(family, folder, **prompt):
    def reward(answer, record):
        return answer == "P3"

    files = prompt_files(folder, **prompt)
    return Tools(tokenizer=family, tools=[pier], reward=reward, **files)


def exchange(task, thought=""):
    function = {"name": "pier", "arguments": {"ferry": 3}}
    entry = {"type": "function", "id": "abcdefgh0", "function": function}
    asked = {"role": "assistant", "content": thought, "tool_calls": [entry]}
    if task.tokenizer.family == "smollm3":  # Its template leaves calls to the content.
        asked = {"role": "assistant", "content": thought + call_of(task, 3)}
    return [asked, {"role": "tool", "content": "P3", "tool_call_id": "abcdefgh0"}]


def searching(client, record):
    messages = [{"role": "user", "content": record["prompt"]}]
    while True:
        reply = client.chat.completions.create(
            model="any", messages=messages, tools=record["tools"]
        )
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content == "P3"
        for call in message.tool_calls:
            result = pier(**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": result}
            )


@pytest.mark.parametrize("kind", ["tools", "agent"])
def test_a_call_and_its_result_are_shown_as_the_template_serves_them(
    family, tmp_path, kind
):
    task = tools_task(family, tmp_path)
    schemas = task.schemas
    if kind == "agent":
        options = {"run": searching, "prepare": lambda record: {"tools": schemas}}
        task = Agent(tokenizer=family, **options, **prompt_files(tmp_path))
    thought = THOUGHT * family.family.startswith("qwen3")
    replies = thought + call_of(task, 3), thought + "P3"
    episode = act(task, *(saying(task, reply) for reply in replies))
    chat = [("user", "Which pier?"), *exchange(task, thought)]
    assert seen_before(task, episode, 0) == served(task, chat[:1], tools=schemas)
    assert seen_before(task, episode, 1) == served(task, chat, tools=schemas)
    assert episode.returns == 1 and episode.context[:2].tolist() == [0, 0]
    assert episode.info["eligible"][:2].tolist() == [True, False]


def test_two_calls_both_run_or_are_malformed(family, tmp_path):
    task = tools_task(family, tmp_path)
    episode = act(task, saying(task, call_of(task, 3, 4)), saying(task, "P3"))
    one_only = family.family.startswith("llama")
    told = "Error: make at most 1 call at once" if one_only else "P3\nP4"
    assert turn_text(task, episode, 0, action=False) == told
    assert episode.info["malformed"][0] == one_only and episode.returns == 1


def test_words_and_a_call_are_no_answer_and_a_broken_call_is_told(family, tmp_path):
    task = tools_task(family, tmp_path)
    call = call_of(task, 3)
    replies = f"I will look.\n{call}", call.replace(": 3", ": ,"), "P3"
    episode = act(task, *(saying(task, reply) for reply in replies))
    assert episode.info["calls"][:3].tolist() == [1, 0, 0] and episode.returns == 1
    assert episode.info["malformed"][:3].tolist() == [False, True, False]


def test_a_prompt_may_hold_an_earlier_call(family, tmp_path):
    first, *rest = (
        {"role": "user", "content": "Ferry 3?"},
        *exchange(tools_task(family, tmp_path)),
    )
    prompt = [first, *rest, {"role": "assistant", "content": "P3."}]
    prompt.append({"role": "user", "content": "And the next?"})
    task = tools_task(family, tmp_path, prompt=prompt)
    seen = seen_before(task, act(task), 0)
    assert seen == served(task, prompt, tools=task.schemas) and '"ferry": 3' in seen


def test_qa_takes_no_action_from_a_thought(family):
    task = small_qa(family, max_action_tokens=80)
    thought = "<think>\n<answer> no </answer>\n</think>"
    episode = act(task, saying(task, f"{thought}<search> mill </search>", end=False))
    question = turn_text(task, episode, -1, action=False)
    assert seen_before(task, episode, 0) == served(task, [("user", question)])
    assert episode.info["eligible"][0] and not episode.info["answered"][0]
    episode = act(task, saying(task, "<think>\n<answer> no </answer>", end=False))
    assert episode.info["malformed"][0]


def test_a_team_hears_and_searches_no_thought(family):
    options = QA_TEAM_OPTIONS | {
        "team_options": {"workers": 1},
        "max_action_tokens": 64,
    }
    task = QATeam(tokenizer=family, **options)
    texts = [THOUGHT + x for x in ("Look it up.", "Copper Mill", "It grinds.")]
    episode = act(task, *(saying(task, text) for text in texts))
    told = [turn_text(task, episode, turn, action=False) for turn in range(-1, 3)]
    assert "planner: Look it up.\n" in told[1] and "(Title: Copper Mill)" in told[2]
    assert "private" not in "".join(told)
    for turn, first in ((2, 1), (3, 0)):
        chat = [
            ("user", told[first]),
            ("assistant", texts[first]),
            ("user", told[turn]),
        ]
        assert seen_before(task, episode, turn) == served(task, chat)


def test_an_answer_within_a_thought_does_not_count(family):
    task = MathTeam(tokenizer=family, **MATH_OPTIONS | {"max_action_tokens": 64})
    for thought, reward in (("<think>\nSo ", 0), (THOUGHT, 1)):
        reply = saying(task, f"{thought}<answer> 10 </answer>", end=False)
        assert act(task, [], reply).returns == reward


def test_sessions_are_read_without_thinking(family):
    files = {name: QA_OPTIONS[name] for name in ("train_files", "eval_files")}
    task = Sessions(tokenizer=family, **files, max_sessions=2)
    end = family.eos_token
    episode = act(task, f"lamp{end}", f"quay{end}", f"Silver Wend{end}")
    session, _, question = (
        turn_text(task, episode, t, action=False) for t in (-1, 0, 1)
    )
    messages = {
        0: f"{task.writer_prompt}\n\n{session}",
        2: f"{task.reader_prompt}\n\nlamp\nquay\n\n{question}",
    }
    for turn, message in messages.items():
        expected = served(task, [("user", message)], enable_thinking=False)
        expected += "</think>\n\n" * expected.endswith("<think>\n")
        assert seen_before(task, episode, turn) == expected
    assert episode.returns == 1


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_a_sentencepiece_message_gets_one_space_before_it(scheme):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.train_from_iterator(["[INST] open the door [/INST]"])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=BRACKETS
    )
    whole = tokenizer.encode("[INST] open the door [/INST]")
    assert encode_chat(tokenizer, "open the door") == whole
