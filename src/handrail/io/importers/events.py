"""TensorBoard's event files as scalars. Every record is read: nothing is sampled."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import polars as pl

from handrail.core.errors import HandrailError
from handrail.io.importers.restarts import each_tag_in_one_history, without_first_episodes
from handrail.io.importers.saved_settings import settings_in_table
from handrail.io.runs.tables import SCALARS, conform

MAX_EVENT_BYTES = 20_000_000_000
MAX_RECORD_BYTES = 500_000_000
MAX_TAGS = 100_000

_HEADER = struct.Struct("<QI")
_TENSOR_NUMBERS = {1: ("float_val", "<f4"), 2: ("double_val", "<f8"), 3: ("int_val", "<i4"), 9: ("int64_val", "<i8")}


class _BadChecksum(Exception):
    pass


class EventFile(NamedTuple):
    started: float
    scalars: pl.DataFrame
    notes: list[str]
    settings: dict[str, Any]


def read_event_file(path: Path) -> EventFile:
    """A file that breaks off keeps what came before the break, with a note."""
    # Here, so that reading other logs does not import TensorBoard.
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    if path.stat().st_size > MAX_EVENT_BYTES:
        raise HandrailError(f"{path} is larger than the {MAX_EVENT_BYTES // 10**9} GB allowed for an event file")
    series: dict[str, tuple[array[int], array[float]]] = defaultdict(lambda: (array("q"), array("d")))
    started, notes, event, settings = None, [], Event(), {}
    try:
        for record in _records(path):
            event = Event.FromString(record)
            started = event.wall_time if started is None else started
            for entry in event.summary.value:
                value = entry.simple_value if entry.HasField("simple_value") else _lone_number(entry.tensor)
                if value is not None:
                    steps, values = series[entry.tag]
                    steps.append(event.step)
                    values.append(value)
                elif entry.tag.startswith("hyperparameters") and entry.tensor.string_val:
                    settings = settings_in_table(entry.tensor.string_val[0].decode(errors="replace"))
            if len(series) > MAX_TAGS:
                raise HandrailError(f"{path} has more than the {MAX_TAGS:,} tags allowed")
    except (EOFError, DecodeError, _BadChecksum) as error:
        if started is None:
            raise HandrailError(f"{path} is damaged or not an event file") from None
        how = "is cut short" if isinstance(error, EOFError) else "is damaged"
        notes.append(f"{path} {how}: only what came before that, to step {event.step:,}, was read")
    if started is None:
        raise HandrailError(f"{path} is empty")
    frames = [
        pl.DataFrame({"step": np.asarray(steps), "value": np.asarray(values)}).select(
            pl.lit(str(tag)).alias("tag"), pl.all()
        )
        for tag, (steps, values) in series.items()
    ]
    scalars, restarts = each_tag_in_one_history(pl.concat([conform({}, SCALARS), *frames]), f"the step in {path.name}")
    return EventFile(started, scalars, notes + restarts, settings)


def join_restarts(files: Sequence[EventFile]) -> tuple[pl.DataFrame, list[str]]:
    """One history from a run's files: for each tag, a later file replaces earlier ones from its first step on."""
    kept, restarts = [], pl.DataFrame(schema={"tag": pl.String, "restart": pl.Int64})
    for file in sorted(files, key=lambda file: file.started, reverse=True):
        rows = file.scalars
        if len(restarts):
            rows = rows.join(restarts, "tag", "left", maintain_order="left")
            rows = rows.filter((pl.col("step") < pl.col("restart")).fill_null(True)).drop("restart")
        kept.append(rows)
        firsts = rows.group_by("tag").agg(restart=pl.col("step").min())
        restarts = pl.concat([restarts, firsts]).group_by("tag").min()
    scalars = pl.concat(kept[::-1]) if kept else conform({}, SCALARS)
    notes = [note for file in files for note in file.notes]
    dropped = sum(len(file.scalars) for file in files) - len(scalars)
    if len(kept) > 1:
        scalars = without_first_episodes(scalars, kept[::-1], notes)
    if dropped:
        notes.append(
            f"training was restarted at an earlier step, so {dropped:,} values that it went back on are left out"
        )
    return scalars, notes


def _records(path: Path) -> Iterator[bytes]:
    """Each is framed by its length and by checksums."""
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            if len(header) < _HEADER.size:
                raise EOFError
            size, length_checksum = _HEADER.unpack(header)
            if size > MAX_RECORD_BYTES:
                raise _BadChecksum
            record, checksum = file.read(size), file.read(4)
            if len(checksum) < 4:
                raise EOFError if _checksum(header[:8]) == length_checksum else _BadChecksum
            if _checksum(record) != int.from_bytes(checksum, "little"):
                raise _BadChecksum
            yield record


def _checksum(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _lone_number(tensor: Any) -> float | None:
    """TensorFlow 2, and PyTorch's new style, write a scalar as a tensor with no dimensions."""
    if tensor.dtype not in _TENSOR_NUMBERS or tensor.tensor_shape.dim:
        return None
    field, kind = _TENSOR_NUMBERS[tensor.dtype]
    is_packed = len(tensor.tensor_content) == np.dtype(kind).itemsize
    values = np.frombuffer(tensor.tensor_content, kind) if is_packed else getattr(tensor, field)
    return float(values[0]) if len(values) else None
