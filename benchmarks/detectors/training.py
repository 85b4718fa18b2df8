"""Train Stable-Baselines3, with or without a fault, and score the result on the sound task."""

from pathlib import Path

import numpy as np
import stable_baselines3
import torch
from faults import FAULTS, Fault
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from setups import USUAL, setup_named
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from handrail.sb3 import HandrailCallback

EVALUATIONS, EPISODES_EACH = 6, 10


def train_sb3(out: Path, task: str, seed: int, fault_name: str | None = None, strength=None) -> dict:
    """Its greedy `scores`, at each sixth of a healthy run and at the end of a faulty one; or the `error` it died of."""
    torch.set_num_threads(1)
    setup = setup_named(task)
    fault = FAULTS[fault_name] if fault_name else Fault("")
    settings = USUAL[setup.algorithm] | setup.settings | (fault.settings(setup, strength) if fault.settings else {})
    steps, optimiser = settings.pop("steps", setup.steps), getattr(torch.optim, settings.pop("optimiser", "Adam"))
    network = {"net_arch": [64, 64], "optimizer_class": optimiser, "optimizer_kwargs": {"fused": True}}
    if "activation" in settings:
        network["activation_fn"] = getattr(torch.nn, settings.pop("activation"))

    def faulty():
        return fault.environment(setup.make(), setup, strength) if fault.environment else setup.make()

    forgets = fault.cause == "evaluation-gap"
    in_use = (lambda: _in_other_units(setup.make(), strength)) if forgets else faulty if fault.in_use else setup.make
    envs = DummyVecEnv([lambda: Monitor((in_use if forgets else faulty)())] * setup.copies)
    envs = VecNormalize(envs, norm_reward=False) if forgets else envs
    model = getattr(stable_baselines3, setup.algorithm)(
        "MlpPolicy", envs, seed=seed, device="cpu", policy_kwargs=network, **settings
    )
    if fault.learner:
        fault.learner(model, strength)

    # Healthy runs log evaluations too, so that `evaluation-gap` has its chance to be wrong.
    logs = forgets or not fault_name
    scorer = Scorer(in_use, steps // EVALUATIONS if logs else None)
    callback = HandrailCallback(out, **setup.signals)
    try:
        model.learn(steps, [scorer, callback])
    except ValueError as error:
        callback._recording.close("failed", error)  # As the end of the process would.
        return {"scores": [], "error": str(error).splitlines()[0][:100]}
    return {"scores": scorer.scores}


def _in_other_units(env, size: float):
    return TransformObservation(
        env, lambda seen: np.float32(size * (seen + 1)), Box(-np.inf, np.inf, env.observation_space.shape)
    )


class Scorer(BaseCallback):
    """Plays the greedy policy on fixed seeds. With `every`, it logs each score as EvalCallback does."""

    def __init__(self, make, every: int | None) -> None:
        super().__init__()
        self.envs, self.every, self.scores = [make() for _ in range(EPISODES_EACH)], every, []

    def _on_step(self) -> bool:
        if self.every and len(self.scores) < min(self.num_timesteps // self.every, EVALUATIONS - 1):
            self._score()
        return True

    def _on_training_end(self) -> None:
        self._score()

    def _score(self) -> None:
        if not all(weight.isfinite().all() for weight in self.model.policy.parameters()):
            raise ValueError("the weights are not finite")
        playing = {env: env.reset(seed=10_000 + number)[0] for number, env in enumerate(self.envs)}
        total = 0.0
        while playing:
            actions, _ = self.model.policy.predict(np.array(list(playing.values())), deterministic=True)
            for env, action in zip(list(playing), actions, strict=True):
                playing[env], reward, terminated, truncated, _ = env.step(action)
                total += reward
                if terminated or truncated:
                    del playing[env]
        self.scores.append(float(total / EPISODES_EACH))
        if self.every:
            self.logger.record("eval/mean_reward", self.scores[-1])
            self.logger.dump(self.num_timesteps)
