"""Experiments that compare methods fairly, and the pages that are made from them."""

from experiments.tables._lapo import ABLATION
from experiments.tables._leaderboard import LEADERBOARD

TABLES = {table.name: table for table in (LEADERBOARD, ABLATION)}
