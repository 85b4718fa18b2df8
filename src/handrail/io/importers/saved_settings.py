"""The settings that a trainer saved beside its logs."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from handrail.core.errors import HandrailError, first_line
from handrail.core.settings import flattened
from handrail.io.importers.spreadsheet import check_table_size

MAX_SETTINGS_BYTES = 1_000_000
# Relative to a run's folder.
_FILES = (
    *("params/agent.yaml", ".hydra/config.yaml", "config.yaml", "config.yml", "config.json", "params.json"),
    *("args.json", "hyperparameters.json", "hparams.yaml", "texts/hparams0.txt"),
)
_WORDS = {"true": True, "false": False}


def read_structured(path: Path) -> Any:
    """JSON, or YAML as plain text and numbers. A tag such as `!!python/object` is ignored, and never run."""
    check_table_size(path)
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            return json.loads(text)
        loaded = yaml.load(text[:MAX_SETTINGS_BYTES], yaml.BaseLoader)
        return {name: as_setting(value) for name, value in flattened(loaded).items()}
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None


def as_setting(text: Any) -> Any:
    for number in (int, float):
        with suppress(ValueError, TypeError):
            return number(text)
    return _WORDS.get(str(text).lower(), text)


def saved_settings(folder: Path) -> dict[str, Any]:
    """From the first usual file that can be read. Settings only sharpen an audit, so none is no fault."""
    for path in (folder / name for name in _FILES):
        with suppress(HandrailError, OSError):
            if path.stat().st_size <= MAX_SETTINGS_BYTES and isinstance(found := read_structured(path), dict):
                return flattened(found)
    return {}


def settings_in_table(markdown: str) -> dict[str, Any]:
    """CleanRL logs its arguments as a table of `|param|value|`."""
    rows = re.findall(r"^\|([^|\n]+)\|([^|\n]*)\|$", markdown[:MAX_SETTINGS_BYTES], re.MULTILINE)[2:]
    return flattened({name: as_setting(value) for name, value in rows})
