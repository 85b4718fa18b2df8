"""Keep a step that has blown up out of a Stable-Baselines3 model's buffer and normaliser."""

from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd

from handrail.io.runs.tags import HUGE


def discard_step(model: Any, seen: dict[str, Any]) -> None:
    """Rewrite the step, in the learner's own variables, as an unpaid end of every copy's episode."""
    if (normaliser := model.get_vec_normalize_env()) is not None:
        normaliser.old_reward = np.zeros_like(normaliser.old_reward)
        if not normaliser.ret_rms.var < HUGE:
            normaliser.ret_rms = RunningMeanStd(shape=())
    fresh = model.env.reset()
    for key, part in fresh.items() if isinstance(fresh, dict) else [(..., fresh)]:
        seen["new_obs"][key][...] = part
    seen["rewards"][:], seen["dones"][:] = 0, True
    for name in seen.keys() & {"actions", "buffer_actions"}:
        np.nan_to_num(seen[name], copy=False, posinf=0, neginf=0)
    for info in seen["infos"]:
        for key in ("terminal_observation", "TimeLimit.truncated", "episode"):
            info.pop(key, None)
