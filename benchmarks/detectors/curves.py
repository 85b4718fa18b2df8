"""Audit Dopamine's published Atari curves. The first, third and so on of its games are for calibration."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from handrail.diagnostics.audit import audit_run
from handrail.io.runs import Run
from handrail.io.runs.run import Logged
from handrail.io.runs.tables import EPISODES, conform


def scored_curves(table: Path, split: str) -> Iterator[dict]:
    """Each is read in two ways: as a log of means, and as a table with a row for each episode."""
    curves = pl.read_parquet(table).filter(pl.col("label") != "unclear")
    games = sorted(pl.read_parquet(table)["game"].unique())[split == "report" :: 2]
    for (game, agent, seed, label), rows in curves.filter(pl.col("game").is_in(games)).group_by(
        "game", "agent", "seed", "label", maintain_order=True
    ):
        means = rows.select(tag=pl.lit("reward"), step=pl.col("step").cast(int), value=pl.col("reward").cast(float))
        readings = {
            "as_means": Run(game, table, "table", scalars=means, logged={"reward": Logged("reward")}),
            "as_episodes": Run(game, table, "table", conform(rows.select("step", "reward"), EPISODES)),
        }
        warned = {name: [each.kind for each in audit_run(run).alarms] for name, run in readings.items()}
        yield {"name": f"{game}-{agent}-{seed}", "label": label, **warned}
