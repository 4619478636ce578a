"""Credit as the change in a target's log-probability when turns are taken out."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from credax.games import (
    Attribution,
    lasso_plan,
    leave_one_out_plan,
    sampled_shapley_plan,
    shapley_plan,
)
from credax.models._prefix_tree import build_tree
from credax.models._scoring import score_on, scoring_engine
from credax.traces._episode import Episode
from credax.traces._layout import Layout, Pair, lay_out
from credax.traces._model import Model
from credax.traces._options import Options
from credax.traces._scorer import Cost, Scorer, Verdict
from credax.traces._targets import Target, choose_target

MAX_INFLUENCE_TURNS = 64


class _Design(NamedTuple):
    masks: np.ndarray  # `[M, N]`
    attribute: Callable[[np.ndarray], Attribution]


class _Game(NamedTuple):
    target: Target
    layout: Layout
    players: list[str | int]
    owner: np.ndarray  # Each turn's player.
    design: _Design
    pairs: list[Pair]  # By mask, and then by reading.


class Likelihood(Scorer):
    def __init__(self, options: Options, model: Model):
        self._options, self._model = options, model
        self._design = functools.cache(functools.partial(_design, options))

    def cost(self, episode: Episode) -> Cost:
        game = self._game(episode)
        sequences = [np.concatenate(pair)[:-1] for pair in game.pairs]
        tree = build_tree(sequences)
        return Cost(len(tree.tokens), max(map(len, sequences)), game.layout.flags)

    def score(self, episode: Episode, longest: int) -> Verdict:
        target, layout, players, owner, design, pairs = self._game(episode)
        links = self._links(len(layout.turns))
        # Each is a prefix of one of the pairs, so the model reads nothing more.
        pairs += [layout.action_without(*link) for link in links]
        contexts, targets = zip(*pairs, strict=True)
        model = self._model.transformer
        scores = score_on(scoring_engine(longest), model, contexts, targets)
        worth, later = np.split(np.asarray(scores, float), [len(pairs) - len(links)])
        signs = [reading.sign for reading in layout.readings]
        worth = worth.reshape(-1, len(signs)) @ signs
        values, stderr = jax.device_get(design.attribute(worth))

        explained = {"kind": target.kind, "text": target.text}
        explained |= {"against": target.against} if target.against else {}
        fields = {
            "target": explained,
            "influence": _influence(links, later, len(layout.turns)),
        }
        agents = {
            player: (values[index], stderr[index])
            for index, player in enumerate(players)
            if isinstance(player, str)
        }
        shares = np.bincount(owner)[owner]
        credit = values[owner] / shares, stderr[owner] / shares
        return Verdict(*credit, agents, layout.flags, fields)

    def _game(self, episode: Episode) -> _Game:
        target = choose_target(episode, self._options.target)
        layout = lay_out(episode, target, self._model.tokenizer, self._model.limit)
        names: list[str | int] = [
            turn.agent if self._options.by == "agent" else index
            for index, turn in enumerate(episode.turns[: target.before])
        ]
        players = list(dict.fromkeys(names))
        owner = np.array([players.index(name) for name in names])
        design = self._design(len(players))
        pairs = [
            (layout.context(np.flatnonzero(mask[owner]), reading.tail), reading.ids)
            for mask in design.masks
            for reading in layout.readings
        ]
        return _Game(target, layout, players, owner, design, pairs)

    def _links(self, turns: int) -> list[tuple[int, int]]:
        """Pairs of a removed turn, or -1 for none, and a later one that is scored."""
        wanted = (self._options.method, self._options.by) == ("loo", "turn")
        if not wanted or turns > MAX_INFLUENCE_TURNS:
            return []
        return [(gone, turn) for turn in range(1, turns) for gone in range(-1, turn)]


def _design(options: Options, players: int) -> _Design:
    key, budget = jax.random.key(options.seed), options.budget
    if options.method == "forward":
        return _Design(np.tri(players + 1, players, -1, bool), _differences)
    if options.method == "loo":
        plan = leave_one_out_plan(players)
    elif options.method == "lasso":
        plan = lasso_plan(key, players, budget=budget)
    elif 2**players <= budget:
        plan = shapley_plan(players)
    else:
        plan = sampled_shapley_plan(key, players, budget=max(budget, 4 * players - 2))
    return _Design(np.asarray(plan.masks), plan.attribute)


def _differences(worth: np.ndarray) -> Attribution:
    gains = jax.numpy.asarray(np.diff(worth))
    return Attribution(gains, 0 * gains)


def _influence(
    links: list[tuple[int, int]], scores: np.ndarray, turns: int
) -> list[list[float]] | None:
    """`[i][j]` is how much turn `i` raised the log-probability of action `j`."""
    if not links:
        return None
    matrix, by_link = np.zeros((turns, turns)), dict(zip(links, scores, strict=True))
    for (removed, turn), score in by_link.items():
        if removed >= 0:
            matrix[removed, turn] = by_link[-1, turn] - score
    return matrix.round(4).tolist()
