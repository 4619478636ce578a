"""Experiments that compare methods fairly, and the pages that are made from them."""

from credax._core.checks import check_choice
from experiments.tables import _long, _shapley, _text
from experiments.tables._design import Table
from experiments.tables._leaderboard import LEADERBOARD
from experiments.tables._team_leaderboard import TEAM_LEADERBOARD
from experiments.tables.papers import (
    abseeker,
    attrimem,
    c3,
    capf,
    ccpo,
    copes,
    dac,
    iapo,
    ilr,
    lapo,
    lca,
    marginal_pg,
    pools,
    prover,
    reward_and_blame,
    scribe,
    sharp,
    skillrise,
    spader,
    taspo,
)

TABLES = {
    table.name: table
    for table in (
        *_text.TABLES,
        LEADERBOARD,
        *_long.TABLES,
        lapo.TABLE,
        _shapley.TABLE,
        iapo.TABLE,
        taspo.TABLE,
        prover.TABLE,
        capf.TABLE,
        spader.TABLE,
        abseeker.TABLE,
        scribe.TABLE,
        pools.S3_R1,
        pools.SEARCHART,
        TEAM_LEADERBOARD,
        sharp.TABLE,
        ccpo.PAIR,
        ccpo.VOTING,
        reward_and_blame.TABLE,
        marginal_pg.TABLE,
        dac.TABLE,
        ilr.TABLE,
        c3.TABLE,
        attrimem.TABLE,
        skillrise.TABLE,
        lca.TABLE,
        copes.TABLE,
    )
}


def named(names: list[str]) -> list[Table]:
    """The tables that a command line names, or `all`."""
    for name in names or [""]:
        check_choice("table", name, [*TABLES, "all"])
    return [table for name, table in TABLES.items() if {name, "all"} & set(names)]
