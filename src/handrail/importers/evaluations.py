"""The evaluations.npz of Stable-Baselines3's EvalCallback as episodes."""

import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from handrail.errors import HandrailError, first_line
from handrail.runs.tables import EPISODES, conform

MAX_UNPACKED_BYTES = 1_000_000_000
_COLUMNS = {"results": "reward", "ep_lengths": "length", "successes": "goals"}


def read_evaluations(path: Path) -> pl.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise HandrailError(f"{path} unpacks to more than the {MAX_UNPACKED_BYTES // 10**9} GB allowed")
        with np.load(path, allow_pickle=False) as arrays:
            steps, count = arrays["timesteps"], arrays["results"].size
            columns = {name: arrays[key].ravel().astype(float) for key, name in _COLUMNS.items() if key in arrays}
            columns["step"] = np.repeat(steps, count // max(len(steps), 1))
        whole = {name: values for name, values in columns.items() if len(values) == count}
        return conform(pl.DataFrame(whole).with_columns(pl.col("step"), phase=pl.lit("evaluation")), EPISODES)
    except HandrailError:
        raise
    except Exception as error:  # Damage to a zip, or to an array in it, raises anything.
        raise HandrailError(f"{path} is damaged, or does not hold evaluations ({first_line(error)})") from None
