"""Whole-file writes that a reader, or a kill, never sees half done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from handrail.errors import HandrailError, first_line

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    partial.write_bytes(content)
    partial.replace(path)


def write_arrays(path: Path, arrays: Mapping[str, Any], description: Mapping[str, Any]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, {"handrail": json.dumps(description)}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = (file.metadata() or {}).get("handrail")
            if description is None:
                raise HandrailError(f"{path} was not written by Handrail, so its layout is unknown")
            return {name: file.get_tensor(name) for name in file.keys()}, json.loads(description)  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, json.JSONDecodeError) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None
