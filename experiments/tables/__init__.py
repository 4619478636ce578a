"""Experiments that compare methods fairly, and the pages that are made from them."""

from credax._core.checks import check_choice
from credax.papers import RECIPES
from credax.papers._design import Table
from experiments.tables import _long, _puzzles, _text
from experiments.tables._leaderboard import LEADERBOARD, SHAPLEY_TABLE, TEAM_LEADERBOARD
from experiments.tables._report import summary_file

# A paper's toy is among them once it has been run.
_PAPERS = (x for recipe in RECIPES.values() for x in recipe.toys)
_LEADERBOARDS = (
    *_puzzles.TABLES,
    *_text.TABLES,
    LEADERBOARD,
    *_long.TABLES,
    TEAM_LEADERBOARD,
)
WITH_CURVES = {table.name for table in _LEADERBOARDS}
TABLES = {
    table.name: table
    for table in (
        *_LEADERBOARDS,
        *_puzzles.HORIZONS.values(),
        SHAPLEY_TABLE,
        *(table for table in _PAPERS if summary_file(table.name).exists()),
    )
}


def named(names: list[str]) -> list[Table]:
    """The tables that a command line names, or `all`."""
    for name in names or [""]:
        check_choice("table", name, [*TABLES, "all"])
    return [table for name, table in TABLES.items() if {name, "all"} & set(names)]
