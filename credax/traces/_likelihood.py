"""Credit as the change in a target's log-probability when turns are taken out."""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from credax.games import Plan, lasso_plan, sampled_shapley_plan, shapley_plan
from credax.models import build_tree, score_on, scoring_engine
from credax.traces._episode import Episode
from credax.traces._layout import Layout, Pair, Tokenized
from credax.traces._model import Model
from credax.traces._options import Options
from credax.traces._scorer import SHORTENED, TOO_LONG, Cost, Scorer, Share, Verdict
from credax.traces._targets import Target, Unusable, choose_target

MAX_INFLUENCE_TURNS = 64


class _Design(NamedTuple):
    """Coalitions to score, and each player's share given their values."""

    players: list[int]  # Those whose text is whole.
    coalitions: list[tuple[Layout, np.ndarray]]
    shares: Callable[[np.ndarray], list[Share]]


class _Game(NamedTuple):
    target: Target
    layout: Layout
    names: list[str | int]  # Of the players.
    owner: np.ndarray  # Each turn's player.
    design: _Design

    @property
    def pairs(self) -> list[Pair]:
        """Lists what to score, by coalition and then by reading."""
        forms = self.target.kind.startswith(("last_call", "turn:"))
        return [
            (layout.context(mask[self.owner], x.tail, forms), x.ids)
            for layout, mask in self.design.coalitions
            for x in layout.readings
        ]

    @property
    def flags(self) -> list[str]:
        left_out = len(self.design.players) < len(self.names)
        return [SHORTENED] * (self.layout.kept < 1) + [TOO_LONG] * left_out


class Likelihood(Scorer):
    def __init__(self, options: Options, model: Model):
        self._options, self._model = options, model
        self._plan = functools.cache(self._plan)  # type: ignore[method-assign]

    def cost(self, episode: Episode) -> Cost:
        game = self._game(episode)
        links = [game.layout.action_without(*x) for x in self._links(game.layout)]
        sequences = [np.concatenate(pair)[:-1] for pair in game.pairs + links]
        tree = build_tree(sequences)
        return Cost(len(tree.tokens), max(map(len, sequences)), game.flags)

    def score(self, episode: Episode, longest: int) -> Verdict:
        target, layout, names, owner, design = game = self._game(episode)
        links, indices = self._links(layout), list(target.turns)
        pairs = game.pairs + [layout.action_without(*link) for link in links]
        contexts, targets = zip(*pairs, strict=True)
        model = self._model.transformer
        scores = score_on(scoring_engine(longest), model, contexts, targets)
        worth, later = np.split(np.asarray(scores, float), [len(pairs) - len(links)])
        signs = [reading.sign for reading in layout.readings]
        found = design.shares(worth.reshape(-1, len(signs)) @ signs)
        shares, sizes = (
            dict(zip(design.players, found, strict=True)),
            np.bincount(owner),
        )

        turns = {
            index: (
                shares[player][0] / sizes[player],
                shares[player][1] / sizes[player],
            )
            for index, player in zip(indices, owner, strict=True)
            if player in shares
        }
        agents = {x: shares[p] for p in shares if isinstance(x := names[p], str)}
        fields = {
            "target": target.described,
            "influence": _influence(links, later, indices),
            "kept": round(layout.kept, 4),
        }
        return Verdict(turns, agents, game.flags, fields)

    def _game(self, episode: Episode) -> _Game:
        options, model = self._options, self._model
        target = choose_target(episode, options.target)
        text = Tokenized(episode, target, model.tokenizer, model.limit)
        owners: list[str | int] = [
            turn.agent if options.by == "agent" else index
            for index, turn in target.turns.items()
        ]
        names, layout = list(dict.fromkeys(owners)), text.lay_out()
        owner = np.array([names.index(name) for name in owners])
        cut_players = {int(owner[turn]) for turn in layout.cut_turns}
        if options.method in ("loo", "forward"):
            layouts = dict.fromkeys(sorted(set(owner) - cut_players), layout)
            for player in sorted(cut_players):
                with contextlib.suppress(Unusable):
                    layouts[player] = text.lay_out(np.flatnonzero(owner == player))
            design = _differences(layouts, len(names), options.method == "forward")
        else:
            design = self._subsets(layout, len(names), cut_players)
        if not design.players:
            raise Unusable(TOO_LONG)
        return _Game(target, layout, names, owner, design)

    def _subsets(self, layout: Layout, count: int, cut_players: set[int]) -> _Design:
        """A game for each player that is cut would cost too much, so they get none."""
        plan = self._plan(count)
        players = [player for player in range(count) if player not in cut_players]

        def shares(worth: np.ndarray) -> list[Share]:
            values, errors = jax.device_get(plan.attribute(worth))
            return [(values[player], errors[player]) for player in players]

        return _Design(players, [(layout, x) for x in np.asarray(plan.masks)], shares)

    def _plan(self, players: int) -> Plan:
        key, budget = jax.random.key(self._options.seed), self._options.budget
        if self._options.method == "lasso":
            return lasso_plan(key, players, budget=budget)
        if 2**players <= budget:
            return shapley_plan(players)
        return sampled_shapley_plan(key, players, budget=max(budget, 4 * players - 2))

    def _links(self, layout: Layout) -> list[tuple[int, int]]:
        """Pairs of a removed turn, or -1 for none, and a later one that is scored."""
        wanted = (self._options.method, self._options.by) == ("loo", "turn")
        turns = len(layout.turns)
        if not wanted or turns > MAX_INFLUENCE_TURNS or layout.cut_turns:
            return []
        return [(gone, turn) for turn in range(1, turns) for gone in range(-1, turn)]


def _differences(layouts: dict[int, Layout], count: int, forward: bool) -> _Design:
    """Compares the others, or the earlier turns, with and without each player."""
    everyone, coalitions = np.arange(count), []
    for player, layout in layouts.items():
        others = everyone < player if forward else everyone != player
        coalitions += [(layout, others | (everyone == player)), (layout, others)]
    return _Design(
        list(layouts),
        coalitions,
        lambda worth: [(x, 0) for x in worth[::2] - worth[1::2]],
    )


def _influence(
    links: list[tuple[int, int]], scores: np.ndarray, indices: list[int]
) -> list[list[float]] | None:
    """`[i][j]` is how much turn `i`'s content raised action `j`'s log-probability."""
    if not links:
        return None
    matrix = np.zeros((indices[-1] + 1,) * 2)
    by_link = dict(zip(links, scores, strict=True))
    for (removed, turn), score in by_link.items():
        if removed >= 0:
            matrix[indices[removed], indices[turn]] = by_link[-1, turn] - score
    return matrix.round(4).tolist()
