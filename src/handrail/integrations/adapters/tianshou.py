"""A Tianshou collector's environments are recorded as it steps them. Its step hook does not say which they are."""

from typing import Any

import numpy as np

from handrail.core.errors import HandrailError
from handrail.integrations.recorder import Recorder


def attach(collector: Any, out: Any, options: dict[str, Any]) -> Recorder:
    if not hasattr(collector, "collect"):
        raise HandrailError(f"record takes Tianshou's training collector, not its {type(collector).__name__}")
    envs, model = collector.env, options.get("model", collector.policy)
    optimizers = [each._optim for each in getattr(model, "_optimizers", ())]
    recorder = Recorder(out, **{"model": model, "optimizer": optimizers} | options)
    recorder._spaces = [envs.get_env_attr(f"{name}_space", 0)[0] for name in ("observation", "action")]
    recorder._recording.tracker.expect(recorder._spaces[0])
    recorder._go_to(recorder._learner.step)
    step, reset, collect = envs.step, envs.reset, collector.collect

    def recorded_step(action: Any, id: Any = None) -> Any:
        observations, *outcomes, infos = result = step(action, id)
        ids = [info["env_id"] for info in infos]
        recorder._recording.guard(
            lambda: recorder._copies.add(action, _stacked(observations), *outcomes, infos, ids=ids)
        )
        return result

    def recorded_reset(env_id: Any = None, **arguments: Any) -> Any:
        recorder._copies.restart(None if env_id is None else np.atleast_1d(env_id).tolist())
        return reset(env_id, **arguments)

    def attended_collect(*arguments: Any, **named: Any) -> Any:
        while True:
            statistics = collect(*arguments, **named)
            has_blown_up = recorder._copies.has_blown_up
            if not recorder.attend():
                recorder._close(None)
                raise KeyboardInterrupt("Handrail stopped this run")  # Its trainer has no other way out.
            if not (recorder.has_rolled_back and has_blown_up):
                return statistics
            collector.reset(reset_stats=False)  # The buffer holds the value that blew up.

    envs.step, envs.reset, collector.collect = recorded_step, recorded_reset, attended_collect
    return recorder


def _stacked(observations: np.ndarray) -> Any:
    """Dict observations come as an array of dicts."""
    if observations.dtype != object or not isinstance(observations[0], dict):
        return observations
    return {key: np.array([each[key] for each in observations]) for key in observations[0]}
