"""Our epsilon schedules in a Stable-Baselines3 DQN."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule

from handrail.errors import HandrailError
from handrail.exploration import Schedule, ScheduleState
from handrail.integrations.sb3.raw import raw_rewards
from handrail.own_code import trust_modules

_SAVED_AS, _HELD_AS = "handrail_exploration", "handrail_held_epsilon"


class EpsilonSchedule(BaseCallback):
    """Drive a DQN's or QR-DQN's epsilon: `model.learn(steps, callback=EpsilonSchedule("adaptive"))`.

    `name` is `exponential` or `adaptive`. Settings are `start` (1.0), `floor` (0.01), `decay`, `rate`,
    `ties`, `window` and `warmup`. `rate` is measured against `total_steps`, by default those of the first `learn`.

    The schedule's state is saved inside the model, as plain numbers. After `load`, the same callback
    with `reset_num_timesteps=False` carries on from it; without the callback, epsilon stays where it was.
    """

    model: Any

    def __init__(self, name: str = "exponential", *, total_steps: int | None = None, **settings: Any) -> None:
        super().__init__()
        defaults = {"start": 1.0, "decay": 0.987, "warmup": 50} if name == "adaptive" else {"start": 1.0}
        trust_modules(typed=[name])
        self._schedule = Schedule.from_table({"name": name, **defaults, **settings})
        changed = self._schedule.model_dump(exclude_defaults=True)
        for key in changed.keys() & ({"rate"} if name == "adaptive" else {"ties", "window", "warmup"}):
            raise HandrailError(f"{key} has no effect on the {name} schedule")
        if total_steps is not None and total_steps < 1:
            raise HandrailError(f"total_steps must be at least 1, not {total_steps}")
        self._given_total = total_steps

    def _on_training_start(self) -> None:
        model = self.model
        if not hasattr(model, "exploration_schedule"):
            raise HandrailError(f"{type(model).__name__} has no epsilon: EpsilonSchedule is for DQN and QR-DQN")
        if not model.num_timesteps:
            vars(model).pop(_HELD_AS, None)
        saved = getattr(model, _SAVED_AS, {}) if model.num_timesteps else {}
        self._total_steps = self._given_total or saved.get("total_steps") or self.locals["total_timesteps"]
        self._state = self._schedule.initial()
        if saved:
            stored = ScheduleState(*(np.asarray(saved[field]) for field in ScheduleState._fields))
            is_same_window = len(stored.recent_rewards) == len(self._state.recent_rewards)
            self._state = stored if is_same_window else self._state._replace(epsilon=stored.epsilon)
        self._returns = np.zeros(model.n_envs)
        self._apply()

    def _on_step(self) -> bool:
        self._returns += raw_rewards(self.model, self.locals["rewards"])
        for copy in np.flatnonzero(self.locals["dones"]):
            # Monitor also knows the part of an episode that was played before this `learn` began.
            reward = self.locals["infos"][copy].get("episode", {}).get("r", self._returns[copy])
            self._state = self._schedule.advance(self._state, reward, self.num_timesteps / self._total_steps)
            self._returns[copy] = 0
            self._apply()
        return True

    def _apply(self) -> None:
        _set_epsilon(self.model, getattr(self.model, _HELD_AS, float(self._state.epsilon)))
        state = {field: np.asarray(value).tolist() for field, value in self._state._asdict().items()}
        setattr(self.model, _SAVED_AS, {"total_steps": self._total_steps, **state})


def hold_epsilon(model: Any, epsilon: float) -> None:
    """Whatever its schedule, ours included."""
    setattr(model, _HELD_AS, epsilon)
    _set_epsilon(model, epsilon)


def _set_epsilon(model: Any, epsilon: float) -> None:
    # Its own class, because this is pickled into the zip, which must load without Handrail.
    model.exploration_schedule = ConstantSchedule(epsilon)
    # `load` rebuilds a linear schedule between the last two.
    model.exploration_rate = model.exploration_initial_eps = model.exploration_final_eps = epsilon
