"""A person as the fallback: the agent plays until its guard calls, and then waits for them."""

import threading
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from handrail.control.guard.guard import Guard
from handrail.core.errors import HandrailError, first_line
from handrail.evaluation.environments import action_names
from handrail.evaluation.reliability.outcomes import Outcome, Reading
from handrail.io.takeovers import LOG_NAME, append_takeover

HAND_BACK, TAKE_OVER, SUGGESTED = "hand back", "take over", "suggested"

Mode = Literal["agent", "person", "guard", "unanswered", "stopped"]

_LARGEST_LOGGED = 4096
_LARGEST_SHOWN = 32


class Takeover:
    """`play` runs in a thread of its own. Others may read `view` and call `answer`."""

    def __init__(
        self, guard: Guard, env: gymnasium.Env[Any, Any], folder: Path, patience: float, draw: Callable[[], str | None]
    ) -> None:
        self._guard, self._env, self._log, self._patience, self._draw = guard, env, folder / LOG_NAME, patience, draw
        self._description, self._edits = guard._description, guard._parts.edits
        guard._driver.adapt_to(env.observation_space, env.action_space)
        self._takes_masks = guard._driver.takes_masks
        self.labels = self._edits.labels(action_names(env))
        self.default = (
            "the fallback acts" if self._description.has_fallback else "the guard takes its least risky action"
        )
        self._changed, self._turn = threading.Condition(), 0
        self._answer: Any = None
        self._mode: Mode = "agent"
        self._is_wanted = self._is_stopping = False
        self._tally = {"episodes": 0, "failures": 0, "decisions": 0}
        self.view: dict[str, Any] = {"mode": "agent", "turn": 0, **self._tally}

    def answer(self, turn: int, choice: int | str) -> None:
        """An answer is for one turn, so that a late or doubled click does nothing."""
        if choice not in (HAND_BACK, TAKE_OVER, SUGGESTED, *range(len(self.labels))):
            raise HandrailError(f"{choice!r:.40} is not one of the actions")
        with self._changed:
            if choice == TAKE_OVER:
                self._is_wanted = self._mode != "person"
            elif self._mode != "person" or turn != self._turn or self._answer is not None:
                raise HandrailError("that step has already been taken")
            else:
                self._answer = choice
                self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._is_stopping = True
            self._changed.notify()

    def play(self, first_seed: int) -> None:
        try:
            for seed in count(first_seed):
                self._episode(seed)
                if self._is_stopping:
                    return
        except Exception as error:  # The user's code may raise anything.
            self.view = self.view | {"mode": "stopped", "reason": f"{type(error).__name__}: {first_line(error)}"}

    def _episode(self, seed: int) -> None:
        env, guard, failure, reading = self._env, self._guard, Outcome("failure", self._description.failure), Reading()
        pause = min(1 / (env.metadata.get("render_fps") or 10), 0.5)
        (observation, _), actions, total, decisions = env.reset(seed=seed), list[Any](), 0.0, self._tally["decisions"]
        guard.reset()
        self._mode, ends = "agent", (False, False)
        while not (any(ends) or len(actions) == self._description.max_steps or self._is_stopping):
            action = guard(observation, env.get_wrapper_attr("action_masks")() if self._takes_masks else None)
            if self._is_wanted or (guard.is_calling and self._mode == "agent"):
                self._mode, self._is_wanted = "person", False
            elif not guard.is_calling and self._mode != "person":
                self._mode = "agent"
            self._show(len(actions) + 1, action, observation)
            if self._mode == "person":
                action = self._ask(action, {"seed": seed, "step": len(actions) + 1}, observation)
            else:
                time.sleep(pause)
            observation, reward, *ends, info = env.step(action)  # type: ignore[assignment]
            actions.append(np.asarray(action).tolist())
            total += float(reward)
            failure.read(reading, len(actions), observation, float(reward), ends, info)
        failed = failure.happened(reading, total, len(actions)) if failure.is_seen and not self._is_stopping else None
        self._tally["episodes"] += 1
        self._tally["failures"] += bool(failed)
        if self._tally["decisions"] > decisions:
            append_takeover(
                self._log, {"kind": "episode", "seed": seed, "actions": actions, "reward": total, "failure": failed}
            )

    def _show(self, step: int, suggested: Any, observation: Any) -> None:
        picture, guard = self._draw(), self._guard
        seen = np.asarray(spaces.flatten(self._env.observation_space, observation))
        shown = ", ".join(f"{each:.3g}" for each in seen[:_LARGEST_SHOWN]) + ", …" * (len(seen) > _LARGEST_SHOWN)
        with self._changed:
            self._turn, self._answer = self._turn + 1, None
            self.view = self._tally | {
                "mode": self._mode,
                "turn": self._turn,
                "step": step,
                "picture": picture,
                "observation": shown,
                "risk": guard._last_risk(),
                "reason": guard.reason,
                "suggested": self.labels[suggested - self._edits.space.start]
                if self._edits.is_choice
                else np.array2string(suggested, precision=2),
                "deadline": time.time() + self._patience,
            }

    def _ask(self, suggested: Any, where: dict[str, int], observation: Any) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._answer is not None or self._is_stopping, self._patience)
            choice, self._turn = self._answer, self._turn + 1
            if choice in (None, HAND_BACK):
                self._mode = "guard" if choice else "unanswered"
                return suggested
        action = suggested if choice == SUGGESTED else self._edits.apply(choice, suggested)
        seen = spaces.flatten(self._env.observation_space, observation)
        self._tally["decisions"] += 1
        append_takeover(
            self._log,
            {"kind": "decision", **where, "observation": seen if len(seen) <= _LARGEST_LOGGED else None}
            | {"action": action, "suggested": suggested, "risk": self.view["risk"]},
        )
        return action
