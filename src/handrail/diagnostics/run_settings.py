"""What tells a run from its seeds: its task, and the settings that it recorded."""

import re
from typing import Any

from handrail.core.settings import flattened
from handrail.io.runs import Run

_NOT_SETTINGS = re.compile(
    r"(^|[._])(seeds?|start_time|num_timesteps|verbose|device|cuda|track|wandb.*|log(ger)?|\w*dir(ectory)?|\w*path|folder"
    r"|out(put)?|(run|trial|job|slurm|exp|experiment)_?id|(run|trial)_?name|experiment_tag|pid|host(name)?|date|timestamp"
    r"|load_run|notes)$",
    re.IGNORECASE,
)
_TASK_KEYS = (
    *("environment", "env_id", "env", "env_name", "gym_id", "task", "task_name"),
    *("world.name", "env.name", "env.id", "env.env_name", "task.name"),
)
_LABELS = {"name", "exp_name", "experiment_name"}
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


def comparable(settings: dict[str, Any]) -> str:
    """The same text for the same settings, where 0 is 0.0."""
    return repr(sorted((key, repr(float(value) if type(value) is int else value)) for key, value in settings.items()))


def settings_of(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in _all_settings(run).items() if key not in _TASK_KEYS}
    settings = {key: value for key, value in settings.items() if not _NOT_SETTINGS.search(key)}
    # A label may end in its seed.
    settings |= {key: re.sub(r"[-_ ]*(seed[-_=]?)?\d+$", "", str(settings[key])) for key in settings.keys() & _LABELS}
    if run.source == "stable-baselines3":
        settings.pop("exploration_rate", None)  # A saved model has where epsilon had got to.
    for tag, name in _LOGGED_SETTINGS.items() if not run.hyperparameters else ():
        if len(values := run.statistic(tag)["value"].to_numpy()):
            # A schedule is first logged at a step that differs from seed to seed.
            settings[name] = float(f"{values.max():.{6 if values.min() == values.max() else 1}g}")
    return settings
