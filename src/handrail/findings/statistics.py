"""A policy-gradient learner's statistics, under ML-Agents', Stable-Baselines3's or CleanRL's names."""

import polars as pl

from handrail.findings.finding import Curve
from handrail.runs import Run


def value_loss_of(run: Run) -> Curve:
    return _curve(
        "Value loss", run.statistic("Losses/Value Loss", "train/value_loss", "losses/value_loss", "Info/value_loss")
    )


def entropy_of(run: Run) -> Curve:
    rows = run.statistic("Policy/Entropy", "losses/entropy", "Info/entropy")
    return _curve("Entropy", rows if len(rows) else run.statistic("train/entropy_loss").with_columns(-pl.col("value")))


def _curve(title: str, rows: pl.DataFrame) -> Curve:
    return Curve(title, rows["step"].to_numpy(), rows["value"].to_numpy())
