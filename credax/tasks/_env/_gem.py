"""The games of GEM (Liu et al., 2025)."""

import functools
import itertools
import logging
from typing import Any

from credax._core.checks import check_choice
from credax._core.environment import import_extra
from credax._core.hashing import json_digest

# What a game holds that its board does not show: past guesses, and Minesweeper's mines.
_GUESSES, _MINES = ("previous_guesses", "guessed_letters", "attempts"), "grid"


class GEM:
    r"""GEM's games, from `credax[gem]`. A reply gives its move as `\boxed{...}`.

    The games draw from the global random generators, which the `env` task keeps apart
    for each episode. `info` has a `state`, which leaves out the turn's number. It lists
    `admissible_actions` for the games that have few moves.

    Args:
        game: Its id, such as `game:Sudoku-v0-easy`.
        **options: The game's own, such as `max_turns=6`.
    """

    def __init__(self, game: str = "game:GuessTheNumber-v0-easy", **options: Any):
        registry = _registration().ENV_REGISTRY
        check_choice("game", game, [x for x in registry if x.startswith("game:")])
        self.game = _registration().make(game, **options)

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        return _shown(*self.game.reset(seed)), self._info(is_over=False)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        text, reward, terminated, truncated, info = self.game.step(action)
        # A lost game can pay too, and only the text tells it from a win.
        success = terminated and "Congratulations" in text
        ours = self._info(is_over=terminated) | {"success": success}
        return _shown(text, info), reward, terminated, truncated, ours

    def _info(self, *, is_over: bool) -> dict[str, Any]:
        game = self.game
        guesses = [sorted(getattr(game, name, ())) for name in _GUESSES]
        state = [game.get_task_suffix(), guesses, getattr(game, _MINES, None), is_over]
        info: dict[str, Any] = {"state": json_digest(state)}
        if moves := _moves(game):
            info["admissible_actions"] = [f"\\boxed{{{move}}}" for move in moves]
        return info


def _moves(game: Any) -> list[str]:
    """Lists the game's moves, except those on filled or revealed cells."""
    match type(game).__name__:
        case "FifteenPuzzleEnv" | "Game2048Env" | "SokobanEnv":
            return ["up", "down", "left", "right"]
        case "TowerofHanoiEnv":
            return [f"{a} {b}" for a, b in itertools.permutations("ABC", 2)]
        case "GuessTheNumberEnv":
            return [str(x) for x in range(game.min_number, game.max_number + 1)]
        case "SudokuEnv":
            digits, cells = range(1, game.scale + 1), _empty_cells(game.board)
            return [f"{i + 1} {j + 1} {digit}" for i, j in cells for digit in digits]
        case "MinesweeperEnv":
            cells = _empty_cells(game.revealed)
            reveals = [f"reveal {i} {j}" for i, j in cells if not game.flags[i][j]]
            return reveals + [f"flag {i} {j}" for i, j in cells]
    return []


def _empty_cells(board: list[list[int]]) -> list[tuple[int, int]]:
    return [(i, j) for i, row in enumerate(board) for j, x in enumerate(row) if not x]


def _shown(text: str, info: dict[str, Any]) -> str:
    """The suffix holds the board, and asks for the next move."""
    return f"{text.strip()}\n{info.get('suffix', '')}".strip()


@functools.cache
def _registration() -> Any:
    # Importing GEM would make a root logger without handlers print everything.
    logging.root.addHandler(guard := logging.NullHandler())
    try:
        return import_extra("gem.envs.registration", "gem")
    finally:
        logging.root.removeHandler(guard)
