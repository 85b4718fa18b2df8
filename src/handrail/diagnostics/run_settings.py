"""What tells a run from its seeds: its task, and the settings that it recorded."""

import re
from typing import Any

from handrail.core.settings import flattened
from handrail.io.runs import Run

_NOT_SETTINGS = re.compile(
    r"(^|[._])(seeds?|start_time|num_timesteps|verbose|exploration_rate|device|cuda|track|wandb.*|log(ger|_?dir)?|dir"
    r"|directory|path|folder|out(put)?|(run|exp|experiment|trial)_?(name|id|tag)|timestamp|load_run|notes)$|^name$",
    re.IGNORECASE,
)
_TASK_KEYS = ("environment", "env_id", "env", "env_name", "gym_id", "task", "task_name", "world.name", "env.name")
_GYMNASIUM_ID = r"[A-Za-z][A-Za-z0-9]*(-[A-Za-z][A-Za-z0-9]*)*?-v\d+"
# Those that Stable-Baselines3 logs, for a run that has only its log.
_LOGGED_SETTINGS = {"train/learning_rate": "learning_rate", "train/clip_range": "clip_range"}


def _all_settings(run: Run) -> dict[str, Any]:
    return flattened(run.config) | run.hyperparameters


def task_of(run: Run) -> str:
    """Empty if it is unknown."""
    settings = _all_settings(run)
    named = next((settings[key] for key in _TASK_KEYS if isinstance(settings.get(key), str)), None)
    in_its_name = re.search(_GYMNASIUM_ID, run.name)
    return run.task.environment or named or (in_its_name[0] if in_its_name else "")


def seed_of(run: Run) -> Any:
    return run.hyperparameters.get("seed") if run.seed is None else run.seed


def settings_of(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in _all_settings(run).items() if key not in _TASK_KEYS}
    settings = {key: value for key, value in settings.items() if not _NOT_SETTINGS.search(key)}
    for tag, name in _LOGGED_SETTINGS.items() if not run.hyperparameters else ():
        if len(values := run.statistic(tag)["value"].to_numpy()):
            # A schedule is first logged at a step that differs from seed to seed.
            settings[name] = float(f"{values.max():.{6 if values.min() == values.max() else 1}g}")
    return settings
