"""Small models, tasks and methods that tests share."""

import contextlib
import dataclasses
import http.server
import importlib.util
import json
import os
import tarfile
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import credax
from credax import Tokens
from credax._core.options import from_mapping
from credax.methods import Credit, Method
from credax.models import StopRule, Transformer, TransformerConfig
from credax.rollout._play import group_starts
from credax.rollout._programs import Player, play_programs
from credax.tasks import QA, Hops, Spec, Step, Task
from credax.training import Config, group_files, read_group

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QA_OPTIONS = {
    "train_files": (str(FIXTURES / "train.json"),),
    "eval_files": (str(FIXTURES / "dev.jsonl"),),
    "max_searches": 2,
    "top_k": 2,
    "passage_tokens": 48,
    "max_action_tokens": 40,
    "prompt": "Write <answer> Silver Wend </answer> or search. {question}",
}
QA_TEAM_OPTIONS = {
    "train_files": QA_OPTIONS["train_files"],
    "eval_files": QA_OPTIONS["eval_files"],
    "top_k": 1,
    "passage_tokens": 48,
    "max_action_tokens": 32,
}
MATH_OPTIONS = {
    "train_files": (str(FIXTURES / "math/train.jsonl"),),
    "eval_files": (str(FIXTURES / "math/dev.jsonl"),),
    "max_action_tokens": 24,
}
SMALL_HOPS = Hops(
    num_entities=4,
    min_hops=1,
    max_hops=2,
    max_searches=2,
    legal_only=True,
    terse=True,
    link_reward=0.1,
)
SMALL_RUN = {
    "steps": 4,
    "batch_size": 4,
    "group_size": 4,
    "checkpoint_every": 2,
    "task_options": {"max_hops": 2, "max_searches": 2, "num_entities": 4},
    "model": {"width": 16, "num_layers": 1, "num_heads": 2, "mlp_width": 16},
    "warm_start": {"steps": 60, "batch_size": 16, "checkpoint_every": 20},
    "eval": {"every": 2, "episodes": 32},
}


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def verl_module(name):
    """verl is installed by `make test`, not by the `dev` extra."""
    if not importlib.util.find_spec("verl"):
        skip_outside_ci("verl is not installed; see docs/development.md")
    return importlib.import_module(f"verl.{name}")


def data_folder():
    folder = os.environ.get("CREDAX_DATA", "")
    if not os.path.isdir(folder):
        skip_outside_ci("$CREDAX_DATA names no folder with samples of public data sets")
    return Path(folder)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def stand_in(respond):
    """Serves `respond(body) -> (status, JSON or bytes)` on loopback, and logs calls."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(body)
            server.last = self
            status, reply = server.respond(body)
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with contextlib.suppress(ConnectionError):  # The client may have given up.
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with serving(Handler) as server:
        server.respond, server.requests = respond, []
        yield server


def completion(content, finish_reason="stop", **message):
    message |= {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"total_tokens": 7}}


def tiny_model(vocab_size=32, seed=0, **changes):
    sizes = {"width": 16, "num_layers": 2, "num_heads": 4, "num_kv_heads": 2}
    sizes |= {"head_dim": 4, "mlp_width": 24}
    config = TransformerConfig(vocab_size=vocab_size, **(sizes | changes))
    return Transformer(config, rngs=nnx.Rngs(seed))


def small_config(**changes):
    return from_mapping(Config, SMALL_RUN | changes)


def act(task, *replies, problem=0):
    """An episode in which the policy writes those texts or ids, then only its end."""

    def write(number, asked, key):
        reply = next(remaining, [task.tokenizer.eos_token_id])
        return task._format.encode(reply) if isinstance(reply, str) else list(reply)

    remaining, start = iter(replies), group_starts(jax.random.key(0), [problem], 1)
    return jax.device_get(play_programs(Player(write=write), task, start)[0])


def seen_before(task, episode, turn):
    """All that the policy read before a turn."""
    ids = episode.tokens[episode.context[turn], : episode.turn_starts[turn]]
    return task.decode(ids.tolist())


def read_groups(folder):
    return [read_group(path) for path in group_files(folder)]


def small_qa(tokenizer, **changes):
    return QA(tokenizer=tokenizer, **(QA_OPTIONS | changes))


def branching_sequences(seed, count, longest=40):
    """Each sequence leaves an earlier one at a random place; some repeat or nest."""
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(32, size=longest // 2).tolist()]
    for _ in range(count - 1):
        parent = sequences[rng.integers(len(sequences))]
        tail = rng.integers(3, size=rng.integers(longest // 2)).tolist()
        sequences.append(
            (parent[: rng.integers(len(parent) + 1)] + tail)[:longest] or [1]
        )
    return sequences


def prefixes(sequences):
    return {tuple(s[: n + 1]) for s in sequences for n in range(len(s))}


def slow_score(model, context, target):
    """One unpadded pass, padded on the right only so that few shapes compile."""
    ids = Tokens.of(
        [*context, *target], 64 * (1 + (len(context) + len(target)) // 64)
    ).ids
    log_probs = jax.device_get(jax.nn.log_softmax(_forward(model, ids[None])[0]))
    return sum(float(log_probs[len(context) + i - 1, t]) for i, t in enumerate(target))


_forward = jax.jit(lambda model, ids: model(ids))


@dataclasses.dataclass(frozen=True)
class Relay(Task):
    """A sender sees a secret and says one token; a receiver hears it and guesses.

    With `chatter`, the sender first takes that many turns that nobody hears.
    """

    chatter: int = 0

    @property
    def spec(self):
        return Spec(
            vocab_size=6,
            max_turns=2 + self.chatter,
            max_action_tokens=1,
            max_length=8,
            roles=(0, 1),
        )

    def reset(self, key, problem):
        secret = jax.random.randint(key, (), 0, 2)
        prompts = Tokens(jnp.array([[4, secret], [5, 0]]), jnp.array([2, 1]))
        return Step(state=(secret, jnp.int32(0)), observation=prompts)

    def step(self, key, state, action):
        secret, turn = state
        sends, guesses = turn == self.chatter, turn > self.chatter
        return Step(
            state=(secret, turn + 1),
            observation=Tokens(jnp.stack([action.ids] * 2), jnp.array([0, 1]) * sends),
            context=sends,
            reward=guesses & (action.ids[0] == secret),
            done=guesses,
            info={"luck": jax.random.uniform(key)},
        )


@dataclasses.dataclass(frozen=True)
class Forgetful(Task):
    """One agent reads a secret and writes a note, then starts afresh from the note."""

    @property
    def spec(self):
        return Spec(
            vocab_size=6, max_turns=3, max_action_tokens=2, max_length=9, roles=(0, 0)
        )

    def reset(self, key, problem):
        secret = jax.random.randint(key, (), 0, 4)
        prompts = Tokens(jnp.array([[4, secret], [0, 0]]), jnp.array([2, 0]))
        return Step(state=(secret, jnp.int32(0)), observation=prompts)

    def step(self, key, state, action):
        secret, turn = state
        fresh = jnp.concatenate([jnp.array([5]), action.ids])
        return Step(
            state=(secret, turn + 1),
            observation=Tokens(jnp.stack([fresh] * 2), jnp.array([0, 3]) * (turn == 0)),
            context=1,
            reward=(turn == 2) & (action.ids[0] == secret),
            done=turn == 2,
        )


@dataclasses.dataclass(frozen=True)
class Dig(Task):
    """Each turn digs for a small sure pay, in two tokens, or stops, in one.

    Stopping pays a prize that depends on the prompt, so the policy must choose when.
    """

    @property
    def spec(self):
        stop = StopRule.at_tokens([0], 5)
        return Spec(
            vocab_size=5, max_turns=3, max_action_tokens=2, max_length=7, stop=stop
        )

    def reset(self, key, problem):
        kind = problem % 3
        return Step(
            state=kind, observation=Tokens(2 + kind[None], 1), legal=self._legal
        )

    def step(self, key, state, action):
        stops = action.ids[0] == 0
        reward = jnp.where(stops, 0.3 * state, 0.4 + 0.2 * (action.ids[1] == 2))
        return Step(
            state=state,
            observation=Tokens.of([]),
            reward=reward,
            done=stops,
            legal=self._legal,
        )

    @property
    def _legal(self):
        return jnp.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0]], bool)


@dataclasses.dataclass(frozen=True)
class BestAndWorst(Method):
    """Plays twice the group, keeps its two extremes, and tracks a running baseline."""

    rate: float = 0.5

    def init(self, key, policy):
        return {"baseline": 0.0, "steps": 0, "key": key}

    def collect(self, key, state, probes):
        played = probes.play(key, group_size=2 * probes.group_size)
        extremes = jnp.stack([played.returns.argmax(-1), played.returns.argmin(-1)], -1)
        return played[jnp.arange(len(extremes))[:, None], extremes]

    def credit(self, key, state, probes, trajectory):
        advantages = (trajectory.returns - state["baseline"])[..., None]
        metrics = {"steps": state["steps"], "kept": jnp.int32(trajectory.returns.size)}
        return Credit.from_turns(trajectory, advantages, metrics=metrics)

    def update(self, key, state, trajectory, credit):
        error = trajectory.returns.mean() - state["baseline"]
        return state | {
            "baseline": state["baseline"] + self.rate * error,
            "steps": state["steps"] + 1,
        }


@dataclasses.dataclass(frozen=True)
class Poisoned(Method):
    """GRPO, with NaN advantages on the steps whose key falls below `rate`."""

    rate: float = 0.5

    def __post_init__(self):
        if self.rate > 1:
            raise ValueError("no such rate")

    def init(self, key, policy):
        return jnp.float32(0)

    def credit(self, key, state, probes, trajectory):
        poison = jnp.where(jax.random.uniform(key) < self.rate, jnp.nan, 0)
        advantages = credax.grpo_advantages(trajectory.returns) + poison
        return Credit.from_turns(
            trajectory, advantages[..., None], metrics={"state": state}
        )

    def update(self, key, state, trajectory, credit):
        return state + 1 + 0 * credit.advantages.sum()


def unpacked(release, folder):
    """What a release stored, from its archive in `tests/stored/`."""
    with tarfile.open(ROOT / f"tests/stored/{release}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder
