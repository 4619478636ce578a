"""Sokoban beside a search on its picture, and FrozenLake beside Gymnasium's."""

import collections
import random

import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv

from credax._core.checks import InputError
from credax.tasks import FrozenLake, Sokoban

OFFSETS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
GYM_ACTIONS = {"left": 0, "down": 1, "right": 2, "up": 3}


def cells(picture, symbols):
    rows = enumerate(line.split() for line in picture.splitlines())
    return [(i, j) for i, row in rows for j, x in enumerate(row) if x in symbols]


def moved(cell, *moves):
    for move in moves:
        cell = cell[0] + OFFSETS[move][0], cell[1] + OFFSETS[move][1]
    return cell


def read_brief(text):
    parts = (part.split() for part in text.split(".")[:-1])
    return {name: [x for x in words if x in OFFSETS] for name, *words in parts}


def pushed(floor, state, move):
    player, box = moved(state[0], move), state[1]
    box = moved(box, move) if player == box else box
    return (player, box) if {player, box} <= floor else state


def fewest_moves(start, successors, wins):
    """Searches forwards, where the games search backwards."""
    layer, seen, count = {start}, set(), 0
    while layer and not any(map(wins, layer)):
        seen |= layer
        layer, count = {y for x in layer for y in successors(x)} - seen, count + 1
    return count if layer else -1


def check_labels(info, before, now):
    far = {-1: np.inf}
    before, after = far.get(before, before), far.get(now, now)
    assert info["distance"] == now and info["success"] == (now == 0)
    assert info["effect"] == (after < before) - (after > before)
    assert info["useful"] == (after < before)


def play_sokoban(seed, options):
    """Checks every step of a random episode, and returns its last distance."""
    env, brief = Sokoban(view="grid", **options), Sokoban(**options)
    (picture, info), rng = env.reset(seed), random.Random(seed)
    text, _ = brief.reset(seed)
    floor, [goal] = set(cells(picture, "@+$*-.")), cells(picture, "+*.")
    assert len(floor) == options.get("size", 4) ** 2 - options.get("walls", 2)

    def distance(state):
        def successors(x):
            return [pushed(floor, x, move) for move in OFFSETS]

        return fewest_moves(state, successors, lambda x: x[1] == goal)

    state = (*cells(picture, "@+"), *cells(picture, "$*"))
    assert options.get("min_moves", 2) <= distance(state) <= options.get("max_moves", 8)
    check_labels(info, distance(state), distance(state))
    ids = {(state, info["state"])}
    for _ in range(20):
        said = read_brief(text)
        assert moved(state[0], *said["Box"]) == state[1]
        assert moved(state[1], *said["Goal"]) == goal
        assert said["Blocked"] == [
            x for x in OFFSETS if pushed(floor, state, x) == state
        ]
        move = rng.choice([*info["admissible_actions"], env.expert_action()])
        before, state = distance(state), pushed(floor, state, move)
        picture, reward, done, truncated, info = env.step(move)
        text = brief.step(move)[0]
        assert (*cells(picture, "@+"), *cells(picture, "$*")) == state
        assert reward == done == (state[1] == goal) and not truncated
        check_labels(info, before, distance(state))
        ids.add((state, info["state"]))
        if done:
            break
    assert len(ids) == len({x for x, _ in ids}) == len({x for _, x in ids})
    return info["distance"]


@pytest.mark.parametrize(
    "options", [{}, {"size": 5, "walls": 5, "min_moves": 7, "max_moves": 9}]
)
def test_sokoban_follows_the_rules_and_its_labels_are_exact(options):
    ends = {play_sokoban(seed, options) for seed in range(40)}
    assert ends > {-1, 0}  # Some were stuck, some won, and some neither.


def gymnasiums(picture, slippery):
    rows = picture.replace(" ", "").replace("P", "S").splitlines()
    return FrozenLakeEnv(desc=rows, is_slippery=slippery)


def play_lake(seed):
    """Checks every step of a random episode, and returns its last distance."""
    env, brief, rng = FrozenLake(view="grid"), FrozenLake(), random.Random(seed)
    (picture, info), (text, _) = env.reset(seed), brief.reset(seed)
    peer, [goal] = gymnasiums(picture, slippery=False), cells(picture, "G")
    holes, (place, _), done = cells(picture, "H"), peer.reset(seed=0), False
    assert len(holes) == 5 and 2 <= info["distance"] <= 8

    def distance(start):
        def successors(x):
            return [outcomes[0][1] for outcomes in peer.P[x].values()]

        return fewest_moves(start, successors, lambda x: divmod(x, 6) == goal)

    while not done:
        said, cell = read_brief(text), divmod(int(place), 6)
        assert moved(cell, *said["Goal"]) == goal
        assert said["Holes"] == [x for x in OFFSETS if moved(cell, x) in holes]
        assert said["Blocked"] == [x for x in OFFSETS if {-1, 6} & {*moved(cell, x)}]
        move, before = rng.choice(info["admissible_actions"]), distance(place)
        picture, reward, done, truncated, info = env.step(move)
        text = brief.step(move)[0]
        place, *outcome, _ = peer.step(GYM_ACTIONS[move])
        assert cells(picture, "P") == [divmod(place, 6)]
        assert [reward, done, truncated] == outcome
        check_labels(info, before, distance(place))
    return info["distance"]


def test_the_lake_steps_as_gymnasiums_does():
    assert {play_lake(seed) for seed in range(60)} == {-1, 0}


@pytest.mark.parametrize("move", OFFSETS)
def test_the_lake_slips_as_gymnasiums_does(move):
    env = FrozenLake(size=3, holes=0, view="grid", slippery=True)
    seen, expected = collections.Counter(), collections.Counter()
    for seed in range(100):
        picture, _ = env.reset(seed)
        table, done = gymnasiums(picture, slippery=True).P, False
        for _ in range(10):
            [(row, column)] = cells(picture, "P")
            picture, _, done, *_ = env.step(move)
            [after] = cells(picture, "P")
            seen[after[0] - row, after[1] - column] += 1
            for chance, place, *_ in table[3 * row + column][GYM_ACTIONS[move]]:
                expected[place // 3 - row, place % 3 - column] += chance
            if done:
                break
    assert seen.keys() == expected.keys()
    assert all(abs(seen[k] - x) < 3.5 * x**0.5 for k, x in expected.items())


@pytest.mark.parametrize("make", [Sokoban, FrozenLake])
def test_the_expert_wins_by_a_shortest_way(make):
    env = make()
    for seed in range(50):
        distance = env.reset(seed)[1]["distance"]
        rewards = [env.step(env.expert_action())[1] for _ in range(distance)]
        assert rewards == [0] * (distance - 1) + [1]


@pytest.mark.parametrize("make", [Sokoban, lambda: FrozenLake(holes=0, slippery=True)])
def test_a_copy_and_a_replay_go_alike_without_the_global_generator(make):
    env, moves, before = make(), [*OFFSETS] * 3, random.getstate()
    first = [env.reset(np.int32(7)), env.step("up")]
    twin = env.copy()
    played = [env.step(x) for x in moves]
    assert [twin.step(x) for x in moves] == played
    assert [env.reset(7), *map(env.step, ["up", *moves])] == first + played
    assert random.getstate() == before


@pytest.mark.parametrize("make", [Sokoban, FrozenLake])
def test_other_text_wastes_the_turn(make):
    env = make()
    text, info = env.reset(0)
    assert env.step("jump") == (text, 0, False, False, info)
    assert env.step(f" {env.expert_action().upper()}\n")[4]["useful"]


@pytest.mark.parametrize("make", [Sokoban, FrozenLake])
def test_held_out_levels_are_rarely_trained_on(make):
    levels = [make(view="grid").reset(seed)[0] for seed in range(128 + 1200)]
    assert len(set(levels[:128]) & set(levels[128:])) < 10


def test_walking_straight_at_the_goal_wins_about_six_lakes_in_ten():
    def wins(seed):
        text, _ = (env := FrozenLake()).reset(seed)
        done = False
        while not done:
            text, reward, done, _, _ = env.step(text.split()[1].rstrip("."))
        return reward

    assert 0.58 < sum(map(wins, range(1000))) / 1000 < 0.66


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (Sokoban, {"size": 2}, "size must be at least 3"),
        (Sokoban, {"size": 4.5}, "size must be a whole number"),
        (Sokoban, {"walls": 14}, "walls must be .* at most 13"),
        (Sokoban, {"min_moves": 9}, "max_moves must be at least 9"),
        (Sokoban, {"view": "grids"}, "did you mean 'grid'"),
        (Sokoban, {"size": 3, "min_moves": 40, "max_moves": 50}, "found no level"),
        (FrozenLake, {"holes": -1}, "holes must be at least 0"),
        (FrozenLake, {"slippery": 0.2}, "slippery must be True or False"),
    ],
)
def test_bad_options_are_refused(make, options, message):
    with pytest.raises(InputError, match=message):
        make(**options).reset(0)
