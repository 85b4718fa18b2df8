"""rsl_rl has no step callback, so its environment's `step` and its algorithm's `update` are wrapped."""

from collections import defaultdict
from typing import Any

import torch

from handrail.core.errors import HandrailError
from handrail.core.settings import flattened
from handrail.integrations.arrays import kept
from handrail.integrations.recorder import Recorder


class _Interruption(Exception):
    """Leaves `learn` between a rollout and its update."""


def attach(runner: Any, out: Any, options: dict[str, Any]) -> Recorder:
    if not hasattr(runner, "alg"):
        raise HandrailError(f"record takes rsl_rl's runner, not its {type(runner).__name__}")
    return _Adapter(runner, out, options).recorder


class _Adapter:
    def __init__(self, runner: Any, out: Any, options: dict[str, Any]) -> None:
        self._runner, algorithm = runner, runner.alg
        networks = {name: part for name, part in vars(algorithm).items() if isinstance(part, torch.nn.Module)}
        networks = {name: part for name, part in networks.items() if not name.startswith("_")}
        settings = flattened(runner.cfg) | {"algorithm": type(algorithm).__name__, "n_envs": runner.env.num_envs}
        settings["normalize_observations"] = any(
            value is True for key, value in settings.items() if "normalization" in key
        )
        settings |= {"gamma": algorithm.gamma} if hasattr(algorithm, "gamma") else {}
        usual = {
            "model": torch.nn.ModuleDict(networks),
            "optimizer": getattr(algorithm, "optimizer", None),
            "seed": runner.cfg.get("seed"),
        }
        settings |= flattened(options.pop("hyperparameters", {}))
        self.recorder = Recorder(out, hyperparameters=settings, **usual | options)
        self.recorder._learner.on_change = self._pass_on
        self._step, self._update, self._learn = runner.env.step, algorithm.update, runner.learn
        runner.learn = self.learn
        self._logs: dict[str, list[Any]] = defaultdict(list)
        self._steps = self._updates = 0
        self._has_learned, self._trains_on = False, True

    def learn(self, num_learning_iterations: int, init_at_random_ep_len: bool = False) -> None:
        runner, recorder = self._runner, self.recorder
        if self._has_learned:
            recorder._carry_on()
        each = runner.cfg["num_steps_per_env"] * runner.env.num_envs
        recorder._recording.guard(recorder._plan, recorder._learner.step + num_learning_iterations * each)
        if init_at_random_ep_len:
            recorder.reset()
        recorder._batches.skips_first_episodes = init_at_random_ep_len
        self._has_learned, self._steps, self._updates = True, 0, 0
        runner.env.step, runner.alg.update = self.step, self.update
        try:
            with recorder:
                while self._learn_on(num_learning_iterations - self._updates, init_at_random_ep_len):
                    init_at_random_ep_len = False
        finally:
            runner.env.step, runner.alg.update = self._step, self._update

    def _learn_on(self, iterations: int, init_at_random_ep_len: bool) -> bool:
        """Returns whether to go on, as after a rollback."""
        try:
            self._learn(iterations, init_at_random_ep_len)
        except _Interruption:
            self._runner.alg.storage.clear()
            self._runner.alg.transition.clear()
            if self.recorder.has_rolled_back and hasattr(self._runner.env, "reset"):
                with torch.inference_mode():
                    self._runner.env.reset()
                self.recorder.reset()
            return self._trains_on
        return False

    def step(self, actions: torch.Tensor) -> Any:
        observations, rewards, dones, extras = result = self._step(actions)
        is_over = dones > 0
        timed_out = is_over & (extras["time_outs"] > 0) if "time_outs" in extras else torch.zeros_like(is_over)
        self.recorder.step(actions, observations, rewards, is_over & ~timed_out, timed_out, extras)
        for key, value in extras.get("episode", extras.get("log", {})).items():
            self._logs[key if "/" in key else f"Episode/{key}"].append(kept(value))
        self._steps += 1
        if self._steps % self._runner.cfg["num_steps_per_env"] == 0:
            self.recorder._recording.guard(self._log_extras)
            self._trains_on = self.recorder.attend()
            if self.recorder.has_rolled_back or not self._trains_on:
                raise _Interruption
        return result

    def update(self) -> Any:
        result = self._update()
        self._updates += 1
        losses, statistics = result if isinstance(result, tuple) else (result, {})
        if isinstance(losses, dict):
            self.recorder.log({f"Loss/{name}": value for name, value in losses.items()} | statistics)
        return result

    def _log_extras(self) -> None:
        logs, self._logs = self._logs, defaultdict(list)
        joined = {key: [torch.as_tensor(each).float().reshape(-1) for each in values] for key, values in logs.items()}
        self.recorder.log(
            {key: torch.cat([each.to(parts[0].device) for each in parts]) for key, parts in joined.items()}
        )

    def _pass_on(self, what: str) -> None:
        if what == "learning-rate":  # Its adaptive schedule goes on from here.
            self._runner.alg.learning_rate = self.recorder.hyperparameters["learning_rate"]
