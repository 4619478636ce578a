"""Experiments that compare methods fairly, and the pages that are made from them."""

from experiments.tables._leaderboard import LEADERBOARD
from experiments.tables.papers import (
    abseeker,
    capf,
    iapo,
    lapo,
    pools,
    prover,
    scribe,
    spader,
    taspo,
)

TABLES = {
    table.name: table
    for table in (
        LEADERBOARD,
        lapo.TABLE,
        iapo.TABLE,
        taspo.TABLE,
        prover.TABLE,
        capf.TABLE,
        spader.TABLE,
        abseeker.TABLE,
        scribe.TABLE,
        pools.S3_R1,
        pools.SEARCHART,
    )
}
