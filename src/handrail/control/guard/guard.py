"""A fitted guard in use."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from handrail.control.guard.driver import Driver, Parts, Step, rows_of
from handrail.control.guard.edits import Edits
from handrail.control.guard.model import POLICY, RiskModel
from handrail.control.guard.switch import Rule, Switching
from handrail.core.errors import HandrailError, first_line
from handrail.core.plugins import load_plugin
from handrail.core.user_code import is_import_path
from handrail.evaluation.features import encode
from handrail.evaluation.reliability.candidates import load_candidate, load_saved
from handrail.io.guards import Description, read_guard, space_from, write_guard
from handrail.io.policies import Policy
from handrail.io.policies.loading import Loader

if TYPE_CHECKING:
    from handrail.control.guard.api import Fitting

_MOST_DIFFERENT = 0.02


class Guard:
    """A policy with a guard: call it with an observation, and it gives the action to take.

    It fails closed. If an observation is unfamiliar or not finite, or the policy raises, it hands over at once.
    If there is no fallback, or that fails too, it takes its default action.

    Attributes:
        took_over: The last action was not the policy's.
        is_calling: It has asked for help, which may still be on its way.
        reason: Why, in words, or None.
        horizon: The steps ahead that `risk` speaks of.
        verdict: From fitting: `"helps"`, `"stalls"`, `"no better than random"` or `"too few failures"`.
        results: What `handrail guard --json` prints.

    Example:
        >>> options = {"failure": "terminated", "episodes": 50, "history": 1, "default_action": 0}
        >>> guard = handrail.fit_guard(lambda o: int(o[2] > 0), "CartPole-v1", max_steps=50, **options)
        >>> guard([float("nan")] * 4), guard.took_over, guard.reason
        (0, True, 'the observation is not finite')
    """

    def __init__(
        self, description: Description, arrays: dict[str, np.ndarray], policy: Policy, fallback: Policy | None
    ) -> None:
        self._description, self._arrays, self._model = (
            _with_paths(description, os.path.realpath),
            arrays,
            RiskModel.from_arrays(arrays),
        )
        self._space, edits = space_from(description.observation_space), Edits(space_from(description.action_space))
        resting = arrays["resting_action"].item() if edits.is_choice else arrays["resting_action"]
        self._parts = Parts(policy, fallback, self._space, edits, self._model, resting)
        self._rule = Rule(description.threshold, description.delay, description.hold)
        self._driver, self._batch_driver = self.as_policy(), self.as_policy()
        self._fitting: Fitting | None = None
        self.horizon, self.results, self.verdict = (
            description.horizon,
            description.results,
            description.results.get("verdict"),
        )
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._starts, self.took_over, self.is_calling = [0], False, False
        self._last: Step | None = None

    def __call__(self, observation: Any, action_masks: Any = None) -> Any:
        masks = None if action_masks is None else np.array([action_masks], bool)
        with np.errstate(all="ignore"):
            step = self._driver.step([observation], self._starts, masks)
        self._starts, self._last = [], step
        self.took_over, self.is_calling = step.actors[0] != POLICY, self._driver.choosers[0].age > 0  # type: ignore[attr-defined]
        return int(step.actions[0]) if self._parts.edits.is_choice else np.array(step.actions[0])

    @property
    def reason(self) -> str | None:
        if not (self._last and self.is_calling):
            return None
        if self._last.faults:
            return self._last.faults[0]
        if (risk := self._last_risk()) < 0.01:
            return f"the chance of failing within {self.horizon} steps is under 1%, but help now keeps it from growing"
        return f"left alone, the policy has a {risk:.0%} chance of failing within {self.horizon} steps"

    def _last_risk(self) -> float:
        assert self._last and self._last.logits is not None
        return 1.0 if self._last.faults else float(self._model.chance_of_failure(self._last.logits)[0])

    def act_batch(self, observations: Any, starts: Any, action_masks: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The actions for a vector environment, and which were taken over. `starts` is true where an episode begins."""
        rows, masks = (
            rows_of(self._space, observations),
            None if action_masks is None else np.asarray(action_masks, bool),
        )
        with np.errstate(all="ignore"):
            step = self._batch_driver.step(rows, np.flatnonzero(np.broadcast_to(starts, len(rows))).tolist(), masks)
        return np.array(step.actions), np.array(step.actors) != POLICY

    def risk(self, observations: Any) -> np.ndarray:
        """For a batch, the chance that the policy alone fails within `horizon` steps. It is 1 for an unfamiliar state.

        A guard that reads history takes each as the start of an episode.
        """
        model, features = self._model, self._features(observations)
        with np.errstate(all="ignore"):
            return np.where(
                model.familiarity.strangeness(features) <= 1, model.chance_of_failure(model.logits_of(features)), 1
            )

    def criticality(self, observations: Any) -> np.ndarray:
        """For a batch, how much risk a random action adds to the safest one. It needs no Q-values."""
        return self._model.criticality(self._features(observations))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it for `load_guard`, with no pickle. The policy and the fallback are named, and not copied."""
        folder = Path(folder).expanduser()
        described = _with_paths(self._description, lambda path: os.path.relpath(path, folder.resolve()))
        write_guard(folder, described, self._arrays)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the risk model, and the decision to call for help, as an ONNX graph."""
        from handrail.control.guard.onnx_export import export

        export(self._model, self._description, Path(path))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file on its test, with clips of a save and of a miss. Only a guard just fitted can."""
        if not self._fitting:
            raise HandrailError("only a guard that has just been fitted can write its report: see its results")
        load_plugin("guard report")(self._fitting).write(Path(path))

    def as_policy(self) -> Driver:
        return Driver(self._parts, Switching(self._rule))

    def __repr__(self) -> str:
        return self.results.get("summary", "A guard.")

    def _features(self, observations: Any) -> np.ndarray:
        try:
            rows = rows_of(self._space, observations)
            return encode(self._space, rows) if rows else self._model.familiarity.mean[None][:0]
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise HandrailError(f"give a batch of observations from {self._space!s:.80}: {first_line(error)}") from None


def load_guard(
    path: str | os.PathLike[str],
    policy: Any = None,
    fallback: Any = None,
    *,
    trust_pickle: bool = False,
) -> Guard:
    """Open a saved guard. It refuses any policy but the one that it was fitted for.

    Args:
        path: The folder that `handrail guard` or `Guard.save` wrote.
        policy: By default, the file that it was fitted for.
        fallback: By default, the file that it was fitted with. Its figures hold only for one as good.
        trust_pickle: As for `load_policy`.

    Returns:
        The `Guard`.

    Example:
        >>> def wobble(observation):
        ...     return int(observation[2] > 0)
        >>> options = {"failure": "terminated", "episodes": 50, "history": 1}
        >>> handrail.fit_guard(wobble, "CartPole-v1", max_steps=50, **options).save("guard")
        >>> handrail.load_guard("guard", wobble).risk([[0.0, 0.0, 0.0, 0.0]]).shape
        (1,)
    """
    path = Path(path).expanduser()
    (description, arrays), folder = read_guard(path), (path if path.is_dir() else path.parent).resolve()
    description = _with_paths(description, lambda saved: os.path.normpath(folder / saved))
    loader = Loader(description.activation, trust_pickle)
    if fallback is not None and not description.has_fallback:
        raise HandrailError("this guard was fitted without a fallback: fit it again with that one")
    agent = _player("policy", policy, description.policy, loader)
    helper = _player("fallback", fallback, description.fallback, loader) if description.has_fallback else None
    try:
        guard = Guard(description, arrays, agent, helper)
        parts = guard._parts
        guard._model.criticality(guard._model.familiarity.mean[None]).item()  # Its arrays must fit together.
        probes, expected = [spaces.unflatten(guard._space, each) for each in arrays["probes"]], arrays["probe_actions"]
    except (KeyError, IndexError, ValueError) as error:
        raise HandrailError(f"{path} is damaged: {first_line(error)}") from None
    for player in filter(None, (agent, helper)):
        player.adapt_to(guard._space, parts.edits.space)
    if probes and (share := share_different(actions_on(agent, probes, parts.edits.space), expected)) > _MOST_DIFFERENT:
        raise HandrailError(
            f"the guard was fitted for another policy: this one acts otherwise in {share:.0%} of the saved states"
        )
    return guard


def _with_paths(description: Description, change: Callable[[str], str]) -> Description:
    """On disk they are relative to the guard's folder, so that the two can move together."""
    named = {role: getattr(description, role) for role in ("policy", "fallback")}
    return description.model_copy(
        update={role: change(each) for role, each in named.items() if each and not is_import_path(each)}
    )


def _player(role: str, given: Any, saved: str | None, loader: Loader) -> Policy:
    if given is not None:
        return load_candidate(given, loader).policy
    if saved is None:
        raise HandrailError(f"the guard's {role} was not a file, so give it again: load_guard(path, {role}=...)")
    return load_saved(saved, loader).policy


def actions_on(policy: Policy, observations: list[Any], space: spaces.Space[Any]) -> np.ndarray:
    """Each as the start of an episode, with every action allowed."""
    masks = (
        np.ones((1, spaces.flatdim(space) * (1 + isinstance(space, spaces.MultiBinary))), bool)
        if policy.takes_masks
        else None
    )
    choices = (policy.act(policy.batch_of([each]), policy.blank_memory(1), space, None, masks) for each in observations)
    return np.array([each.actions[0] for each in choices], float).reshape(len(observations), -1)


def share_different(actions: np.ndarray, others: np.ndarray) -> float:
    return float(1 - np.isclose(actions, others, rtol=1e-3, atol=1e-3).all(axis=1).mean())
