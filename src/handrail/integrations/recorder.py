"""`handrail.Recorder`: record and steer a training loop of one's own."""

import math
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from pydantic import Field

from handrail.control.supervision.alerts import Alerts, Listener
from handrail.control.supervision.planning import check_rules
from handrail.core.errors import HandrailError
from handrail.core.settings import flattened, validated
from handrail.core.signals import SignalSource
from handrail.evaluation.environments import environment_id, reward_threshold
from handrail.integrations.arrays import is_array, to_host
from handrail.integrations.batches import Batches
from handrail.integrations.copies import Copies, autoreset_mode
from handrail.integrations.own_learner import OwnLearner
from handrail.integrations.recording import Recording
from handrail.io.runs import Header, Plan, RunWriter, Task
from handrail.io.runs.header import package_versions

_MOST_COPIES_ONE_BY_ONE = 32
_CHECKPOINTS, _FIRST_CHECKPOINT = 20, 1000


class Recorder:
    """Record a training loop of your own, warn of trouble as it arises, and take commands from the dashboard.

    Give it each step with `step`, statistics with `log`, and call `attend` before each update. Unless a command is
    given, training is exactly as it would have been. A fault in recording warns once, and training goes on.

    Args:
        out: The folder for the run record.
        env: The Gymnasium environment or vector environment, for its spaces, id and way of restarting.
        model: What to checkpoint and roll back: a torch module, or a tree of NumPy or JAX arrays.
        optimizer: A torch optimizer, or a list of them, whose learning rate commands may change.
        hyperparameters: Your settings, as a dict or an object such as argparse's.
        total_steps: How long training is to last, over all copies. Until 60% of it the agent counts as warming up.
        seed: The run's seed.
        success: What counts as a goal, as for `RecordRun`. For tensors or many copies, a function gets the whole batch.
        failure: What counts as a failure, likewise.
        checkpoint_every: Steps between checkpoints. By default, a twentieth of the training.
        checkpoint_cap_mb: Older checkpoints are thinned evenly beyond this size.
        rules: Commands to give on a kind or severity of finding, as in `{"divergence": "stop"}`.
        notify: Whom to tell of each warning: a function of one dict, a webhook's address, or an experiment tracker.
        max_failure_rate: The share of episodes that a settled agent may end in a crash. By default, a tenth.
        resume: Add to the record that is already in `out`.

    Attributes:
        hyperparameters: Your settings, as commands have left them: `learning_rate`, `epsilon` and `curiosity` can move.
        model: The model. A JAX loop sets it before `attend`, and takes it back after.
        has_rolled_back: The last `attend` restored older weights, so the steps gathered before it should be dropped.

    Example:
        >>> env = gymnasium.make("CartPole-v1")
        >>> with handrail.Recorder("runs/own", env=env) as recorder:
        ...     _ = env.reset(seed=0)
        ...     for _ in range(50):
        ...         observation, reward, terminated, truncated, info = env.step(0)
        ...         recorder.step(0, observation, reward, terminated, truncated, info)
        ...         _ = env.reset() if terminated or truncated else None
        >>> len(handrail.load_run("runs/own").episodes)
        5
    """

    @validated
    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        env: Any = None,
        model: Any = None,
        optimizer: Any = None,
        hyperparameters: Any = None,
        total_steps: Annotated[int | None, Field(ge=1)] = None,
        seed: int | None = None,
        success: SignalSource = None,
        failure: SignalSource = None,
        checkpoint_every: Annotated[float | None, Field(ge=1)] = None,
        checkpoint_cap_mb: float = 500,
        rules: Mapping[str, str] | None = None,
        notify: Listener = None,
        max_failure_rate: Annotated[float | None, Field(ge=0, le=1)] = None,
        resume: bool = False,
    ) -> None:
        if not (env is None or isinstance(env, gymnasium.Env | VectorEnv)):
            raise HandrailError(f"env is a Gymnasium environment, not a {type(env).__name__}. It may be left out")
        self._env, self._recording = env, Recording(Path(out).expanduser().absolute(), success, failure)
        self._rules, self._alerts = check_rules(rules or {}), Alerts(notify)
        self._every, self._cap_mb = checkpoint_every, checkpoint_cap_mb
        self.hyperparameters = flattened(hyperparameters or {})
        optimizers = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer] * (optimizer is not None)
        if not all(hasattr(each, "param_groups") for each in optimizers):
            raise HandrailError("optimizer is torch's. With Optax, read the rate from recorder.hyperparameters")
        if optimizers:
            self.hyperparameters.setdefault("learning_rate", float(optimizers[0].param_groups[0]["lr"]))
        self._learner = OwnLearner(self._recording, model, optimizers, self.hyperparameters)
        self._header = self._header_for(env, seed, max_failure_rate)
        self._finite_losses: set[str] = set()
        self._begin(total_steps, resume)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._close(error)

    @property
    def model(self) -> Any:
        return self._learner.model

    @model.setter
    def model(self, model: Any) -> None:
        self._learner.model = model

    @property
    def has_rolled_back(self) -> bool:
        return self._learner.has_rolled_back

    def step(
        self, actions: Any, observations: Any, rewards: Any, terminated: Any, truncated: Any = None, infos: Any = None
    ) -> None:
        """Record one step of one environment or of a batch: the actions, and then what `env.step` returned.

        Tensors stay on their device until `attend`. Actions and observations may be None.
        """
        self._recording.guard(self._add_step, actions, observations, rewards, terminated, truncated, infos)

    def rollout(
        self, actions: Any, observations: Any, rewards: Any, terminated: Any, truncated: Any = None, infos: Any = None
    ) -> None:
        """Record many steps at once, as arrays of [steps, copies, ...], such as `jax.lax.scan` returns."""
        self._recording.guard(self._add_rollout, actions, observations, rewards, terminated, truncated, infos)

    def reset(self) -> None:
        """Say that the environments were reset in mid-episode. Those episodes are dropped.

        To keep an episode that your own loop cuts short, pass `truncated=True` with its last step instead.
        """
        self._recording.guard(self._flush)
        self._copies.restart()
        self._batches.restart()

    def log(self, statistics: Mapping[str, Any]) -> None:
        """Record numbers at the current step, such as `value_loss`, `entropy`, `approx_kl` and `eval_reward`."""
        self._recording.guard(self._add_statistics, statistics)

    def attend(self) -> bool:
        """Write what is waiting, take a checkpoint if one is due, look for trouble and carry out commands.

        Call it between gathering steps and learning from them. While the run is paused it does not return.

        Returns:
            Whether to train on.
        """
        self._learner.has_rolled_back = False
        return self._recording.guard(self._attend) is not False

    def close(self) -> None:
        """Take a last checkpoint, and mark the run as finished."""
        self._close(sys.exception())

    def _header_for(self, env: Any, seed: int | None, max_failure_rate: float | None) -> Header:
        task = Task(max_failure_rate=max_failure_rate)
        if env is not None:
            task.environment, task.reward_threshold = environment_id(env), reward_threshold(env)
        return Header(source="recorder", seed=seed, task=task, versions=package_versions("gymnasium"))

    def _begin(self, total_steps: int | None, resume: bool) -> None:
        recording, env = self._recording, self._env
        recording.open(lambda: RunWriter(recording.out, self._header, resume, shares_folder=True), unclosed="finished")
        step = recording.writer.last_step() if recording.writer else 0
        single = "single_" if isinstance(env, VectorEnv) else ""
        self._spaces = [getattr(env, f"{single}{name}_space", None) for name in ("observation", "action")]
        recording.tracker.expect(self._spaces[0])
        self._go_to(step)
        recording.guard(self._describe, step, total_steps)

    def _describe(self, step: int, total_steps: int | None) -> None:
        assert self._recording.writer is not None
        settings = {"n_envs": self._env.num_envs} if isinstance(self._env, VectorEnv) else {}
        self._recording.writer.amend(hyperparameters=settings | self.hyperparameters)
        self._plan(total_steps)
        self._learner.begin(step)
        self._supervise()

    def _plan(self, total_steps: int | None) -> None:
        assert self._recording.writer is not None
        self._recording.writer.amend(plan=Plan(steps=total_steps))
        self._learner.planned_steps = total_steps or 0

    def _supervise(self) -> None:
        self._recording.supervise(self._learner, self._rules, self._alerts)

    def _go_to(self, step: int) -> None:
        self._copies = Copies(self._recording, self._env, step)
        self._batches = Batches(self._recording, step, autoreset_mode(self._env) == AutoresetMode.NEXT_STEP)
        self._recording.statistics.restart(self._spaces[0], self._spaces[1], step)
        self._checkpointed = step
        weakref.finalize(self, self._recording.guard, self._batches.flush)  # Many scripts never close it.

    def _carry_on(self) -> None:
        """Open the record again after `close`, with the episodes that were under way."""
        recording = self._recording
        recording.open(lambda: RunWriter(recording.out, self._header, True, shares_folder=True), unclosed="finished")
        recording.guard(self._supervise)

    def _add_step(self, actions: Any, observations: Any, rewards: Any, *ends_and_infos: Any) -> None:
        rewards, terminated, truncated, infos = _outcomes(rewards, *ends_and_infos)
        if not terminated.shape and np.prod(rewards.shape) == 1:
            self._copies.add_one(actions, observations, to_host(rewards).item(), terminated, truncated, infos)
        elif isinstance(rewards, np.ndarray) and (
            len(rewards) <= _MOST_COPIES_ONE_BY_ONE or not isinstance(infos, Mapping)
        ):
            truncated = np.zeros(len(rewards), bool) if truncated is None else truncated
            self._copies.add(actions, observations, rewards, terminated, truncated, infos)
        else:
            self._batches.add(
                actions, observations, rewards, terminated, truncated, infos, scales=self._copies.scales()
            )

    def _add_rollout(self, actions: Any, observations: Any, rewards: Any, *ends_and_infos: Any) -> None:
        outcomes = _outcomes(rewards, *ends_and_infos)
        actions, observations = (
            np.asarray(each) if isinstance(each, list) else each for each in (actions, observations)
        )
        if len(outcomes[0].shape) == 1:  # Of one environment.
            actions, observations = (each[:, None] if is_array(each) else None for each in (actions, observations))
        self._batches.add(actions, observations, *outcomes, is_rollout=True)

    def _flush(self) -> int:
        self._batches.flush()
        self._learner.step = self._copies.step = self._batches.step = max(self._copies.step, self._batches.step)
        return self._learner.step

    def _add_statistics(self, statistics: Mapping[str, Any]) -> None:
        assert self._recording.writer is not None
        numbers = dict(_numbers(statistics))
        self._recording.writer.add_scalars(self._flush(), numbers)
        broken = {tag for tag, value in numbers.items() if "loss" in tag.lower() and not math.isfinite(value)}
        self._copies.has_blown_up |= bool(broken & self._finite_losses)  # Some are NaN until the first update.
        self._finite_losses = (self._finite_losses | numbers.keys()) - broken

    def _attend(self) -> bool:
        supervisor, step = self._recording.supervisor, self._flush()
        assert supervisor is not None
        has_blown_up = self._copies.has_blown_up or self._batches.has_blown_up
        self._copies.has_blown_up = self._batches.has_blown_up = False
        # Without a plan the gaps grow, so that a long run is not buried in checkpoints.
        planned = self._learner.planned_steps or max(step, _FIRST_CHECKPOINT * _CHECKPOINTS)
        if not has_blown_up and step - self._checkpointed >= (self._every or planned // _CHECKPOINTS):
            self._checkpoint()
        trains_on = supervisor.attend(is_urgent=has_blown_up)
        if self._learner.has_rolled_back:
            self._copies.step = self._batches.step = self._checkpointed = self._learner.step
            self._recording.statistics.restart(self._spaces[0], self._spaces[1], self._learner.step)
            if has_blown_up:
                self.reset()
        return trains_on

    def _checkpoint(self) -> None:
        learner = self._learner
        if learner.model is not None and self._flush() > self._checkpointed:
            learner.first_weights = learner.first_weights or learner.policy()[0]
            self._recording.add_checkpoint(learner, learner.first_weights, None, self._cap_mb)
            self._checkpointed = learner.step

    def _close(self, error: BaseException | None) -> None:
        self._recording.guard(self._flush)
        if error is None:
            self._recording.guard(self._checkpoint)
        self._recording.finish(error)


def _outcomes(rewards: Any, terminated: Any, truncated: Any, infos: Any) -> tuple[Any, Any, Any, Any]:
    """As arrays. `truncated` may be None."""
    if isinstance(truncated, Mapping) and infos is None:  # The old Gym's step has four values.
        truncated, infos = None, truncated
    rewards, terminated = (each if is_array(each) else np.asarray(each) for each in (rewards, terminated))
    if truncated is False:
        truncated = None
    elif not (truncated is None or is_array(truncated)):
        truncated = np.broadcast_to(truncated, terminated.shape)
    return rewards, terminated, truncated, {} if infos is None else infos


def _numbers(statistics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for tag, value in statistics.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{tag}/")
        elif isinstance(value, list) and value and not isinstance(value[0], str):
            yield f"{prefix}{tag}", float(np.mean([to_host(each).mean() for each in value]))
        elif isinstance(value, Real) or (is_array(value) and np.prod(value.shape)):
            yield f"{prefix}{tag}", float(to_host(value).mean())
