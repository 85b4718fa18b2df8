"""Repair a Stable-Baselines3 policy: train a copy on, with restarts and corrections."""

import io
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from handrail.control.repair.plan import Correction, Plan, TrainingError, imitations_due, learning_rate_share
from handrail.control.repair.restarts import RestartBeforeFailures
from handrail.core.errors import HandrailError, first_line
from handrail.core.process import serve_parent
from handrail.evaluation.reliability.candidates import Candidate
from handrail.evaluation.reliability.copies import factory_of
from handrail.evaluation.reliability.progress import OnProgress
from handrail.integrations.sb3.rebuilding import algorithm_of, normalised, rebuild_model, settings_of, usual
from handrail.io.policies.policy import stack
from handrail.io.policies.sb3_policy import SB3Policy
from handrail.io.runs.files import write_atomically

_MOST_COPIES, _FILLING_SHARE, _IMITATION_BATCH = 8, 0.15, 64
_STEPS, _RESTARTS = "handrail.steps", "handrail.restarts"


class SB3Retrainer:
    def __init__(self, given: Any, candidate: Candidate) -> None:
        assert isinstance(candidate.policy, SB3Policy)
        path = Path(candidate.source) if candidate.source and Path(candidate.source).is_file() else None
        self._policy, self._algorithm = candidate.policy, algorithm_of(candidate.policy.network)
        self._settings, self.algorithm = settings_of(given, path), self._algorithm.__name__
        self.discount = self._settings.get("gamma", usual(self._algorithm, "gamma"))
        self.trained_steps, self.steps, self.restarts = self._settings.get("num_timesteps", 0), 0, 0
        self.notes: list[str] = []
        if self._algorithm is PPO and "gae_lambda" in self._settings and "n_epochs" not in self._settings:
            self.notes.append("It was not trained by PPO, but its network is PPO's, so PPO trains it on.")

    def path_for(self, out: Path) -> Path:
        path = out if out.suffix.lower() == ".zip" else out.with_name(f"{out.name}.zip")
        if path.exists():
            raise HandrailError(f"{path} exists, and a repair replaces nothing: choose another --out")
        try:  # Now, and not after the training.
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise HandrailError(f"{path} cannot be written ({error.strerror}): choose another --out") from None
        return path

    def train(self, plan: Plan, on_progress: OnProgress) -> None:
        rate = plan.learning_rate or self._settings.get("learning_rate")
        if not rate:
            rate = usual(self._algorithm, "learning_rate")
            self.notes.append(f"Its learning rate cannot be read, so {rate:g} was used. --learning-rate sets another.")
        with _own_random_numbers(), closing(self._environments(plan)) as envs:
            self._model = model = rebuild_model(self._policy.network, envs, self._settings, plan.steps, plan.seed)
            model.set_logger(Logger(None, []))
            updates = getattr(model, "gradient_steps", None)
            callback = _Repairing(self, plan, rate, partial(on_progress, "Training"))
            try:
                model.learn(2 * plan.steps, callback)
            except Exception as error:  # The user's code may raise anything, and torch refuses NaN.
                if not all(each.isfinite().all() for each in model.policy.parameters()):
                    raise HandrailError("training made the weights NaN: try a lower --learning-rate") from error
                raise TrainingError(f"training met {type(error).__name__}: {first_line(error)}") from error
            finally:  # What is saved must train on as an ordinary model does.
                model.learning_rate, model.num_timesteps = rate, self.trained_steps + model.num_timesteps
                model._setup_lr_schedule()
                if updates:
                    model.gradient_steps = updates

    def save(self, path: Path) -> Any:
        if normaliser := self._model.get_vec_normalize_env():
            statistics = path.with_name(f"{path.stem}_vecnormalize_{self._model.num_timesteps}_steps.pkl")
            normaliser.save(statistics)
            self.notes.append(f"It needs the statistics in {statistics.name}, which --trust-pickle opens.")
        self._model.save(content := io.BytesIO())
        write_atomically(path, content.getvalue())
        return self._model

    def _environments(self, plan: Plan) -> Any:
        make = factory_of(plan.env)
        count = min(self._settings.get("n_envs", 1), _MOST_COPIES) if make else 1
        count = plan.workers if plan.workers > 1 else count
        makers: list[Any] = [partial(_restarting, make, plan, copy, count) for copy in range(count)]
        envs = _Workers(makers, "spawn") if plan.workers > 1 else DummyVecEnv(makers)
        if not (statistics := self._policy.statistics):
            return envs
        return normalised(
            envs, statistics, self._settings.get("normalize_rewards", self._algorithm is PPO), self.discount
        )


class _Workers(SubprocVecEnv):
    def close(self) -> None:
        """After Ctrl-C in mid-step, some replies have been read, and the usual close would wait for them for ever."""
        if self.waiting:
            for process in self.processes:
                process.kill()
            self.closed = True
        super().close()


class _Counted(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts the counts in `info`, which is all that comes back from another process."""

    env: RestartBeforeFailures

    def __init__(self, env: RestartBeforeFailures, is_borrowed: bool) -> None:
        super().__init__(env)
        self._is_borrowed = is_borrowed

    def step(self, action: Any) -> Any:
        *step, info = self.env.step(action)
        return *step, {**info, _STEPS: self.env.steps, _RESTARTS: self.env.restarts}

    def close(self) -> None:
        if not self._is_borrowed:
            super().close()


def _restarting(make: Callable[[], Any] | None, plan: Plan, copy: int, count: int) -> _Counted:
    if plan.workers > 1:
        serve_parent()
    env = make() if make else plan.env
    env = gymnasium.wrappers.TimeLimit(env, plan.max_steps) if plan.max_steps else env
    env = RestartBeforeFailures(env, plan.failure, share=plan.restarts, penalty=plan.penalty)
    env._add_failures(plan.failures[copy::count])
    env._add_failures(plan.saved[copy::count], is_given=True)
    env._pick_step = plan.pick_step
    return _Counted(env, make is None)


class _Repairing(BaseCallback):
    """Keeps to the budget, schedules the learning rate, and imitates the corrections."""

    def __init__(self, retrainer: SB3Retrainer, plan: Plan, rate: float, report: Callable[[int, int], None]) -> None:
        super().__init__()
        self._retrainer, self._plan, self._rate, self._report = retrainer, plan, rate, report
        self._rng, self._imitations = np.random.default_rng(plan.seed), 0

    def _on_training_start(self) -> None:
        self._updates = getattr(self.model, "gradient_steps", None)
        self.model.lr_schedule = lambda _: self._rate * learning_rate_share(self._progress)

    @property
    def _progress(self) -> float:
        """A replay buffer is filled first: updates on a nearly empty one would wreck the policy."""
        start = _FILLING_SHARE if self._updates else 0
        return (self._retrainer.steps / self._plan.steps - start) / (1 - start)

    def _on_step(self) -> bool:
        retrainer, infos = self._retrainer, self.locals["infos"]
        retrainer.steps, retrainer.restarts = (sum(info[key] for info in infos) for key in (_STEPS, _RESTARTS))
        self._report(min(retrainer.steps, self._plan.steps), self._plan.steps)
        if self._updates:
            vars(self.model)["gradient_steps"] = self._updates if self._progress > 0 else 0
        return retrainer.steps + len(infos) <= self._plan.steps

    def _on_rollout_start(self) -> None:
        corrections = self._plan.corrections
        while corrections and self._imitations < imitations_due(self._progress):
            self._imitations += 1
            imitate(
                self.model, [corrections[each] for each in self._rng.integers(len(corrections), size=_IMITATION_BATCH)]
            )


def imitate(model: Any, corrections: Sequence[Correction]) -> None:
    """One update towards these actions. A Q-network has only to rank them first, as in DQfD (Hester et al., 2018)."""
    network, observations = model.policy, stack([each.observation for each in corrections])
    if normaliser := model.get_vec_normalize_env():
        observations = normaliser.normalize_obs(observations)
    seen, actions = network.obs_to_tensor(observations)[0], np.array([each.action for each in corrections])
    if isinstance(model, DQN):
        values, chosen = network.q_net(seen), torch.as_tensor(actions, device=model.device).long()[:, None]
        margins = (0.5 * values.detach().std(dim=1, keepdim=True)).expand_as(values).scatter(1, chosen, 0)
        optimiser, loss = network.optimizer, ((values + margins).amax(dim=1) - values.gather(1, chosen)[:, 0]).mean()
    elif isinstance(model, PPO):
        chances = network.get_distribution(seen).log_prob(torch.as_tensor(actions, device=model.device))
        optimiser, loss = network.optimizer, -chances.mean()
    else:
        wanted = torch.as_tensor(network.scale_action(actions), dtype=torch.float32, device=model.device)
        optimiser, loss = network.actor.optimizer, (network.actor(seen, deterministic=True) - wanted).square().mean()
    optimiser.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], getattr(model, "max_grad_norm", 10))
    optimiser.step()


@contextmanager
def _own_random_numbers() -> Iterator[None]:
    """Stable-Baselines3 seeds the global generators, which are the caller's."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
