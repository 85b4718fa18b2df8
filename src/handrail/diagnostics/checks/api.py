"""`handrail.check`: test an environment before any training."""

import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import Field

from handrail.core.errors import HandrailError, first_line
from handrail.core.finding import Finding, rank
from handrail.core.settings import validated
from handrail.core.signals import SignalSource
from handrail.core.text import counted, listed, short_number
from handrail.diagnostics.checks.actions import check_action_space, check_effects
from handrail.diagnostics.checks.episodes import check_endings, check_repeats
from handrail.diagnostics.checks.interface import gymnasium_findings
from handrail.diagnostics.checks.observations import check_observations
from handrail.diagnostics.checks.playing import RANDOM, Crash, Episode, Tester
from handrail.diagnostics.checks.rewards import check_rewards
from handrail.diagnostics.evidence import Missing
from handrail.evaluation.environments import make_environment, unrecorded, wrappers_of

_RANDOM_STEPS, _RANDOM_EPISODES, _FEWEST_RANDOM_EPISODES, _HELD_EPISODES = 8000, 200, 4, 3
_MOST_VALUES = 50_000_000  # Of observations kept in memory.
_PARTS = ("interface", "observations", "action space", "seeding and resets", "time limits", "actions", "rewards")


@dataclass(repr=False)
class Check:
    """The result of `check`.

    Attributes:
        findings: What is wrong, gravest first.
        checked: The parts that were tested.
        not_checked: Why each other part was not.
        facts: What was played, and what it earned.

    Example:
        >>> handrail.check("CartPole-v1").fails()
        False
    """

    name: str
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)
    facts: list[str] = field(default_factory=list)

    @property
    def standing(self) -> str:
        gravest = self.findings[0].severity if self.findings else "info"
        return gravest if gravest != "info" else "unchecked" if self.not_checked else "clear"

    @property
    def verdict(self) -> str:
        if kinds := dict.fromkeys(finding.kind for finding in self.findings if finding.severity != "info"):
            return f"Put this right before training: it has {listed(kinds, 'and')}."
        unchecked = f" Its {listed(self.not_checked, 'and')} could not be checked." if self.not_checked else ""
        return f"No fault in its {listed(self.checked, 'or')}.{unchecked}"

    def fails(self, severity: Literal["warning", "critical"] = "warning") -> bool:
        """Whether any finding is this severe or worse. If none is, but a part was not checked, it raises."""
        if any(rank(finding.severity) >= rank(severity) for finding in self.findings):
            return True
        for part, reason in self.not_checked.items():
            raise HandrailError(f"the gate cannot pass: its {part} could not be checked, as {reason}")
        return False

    def to_json(self) -> dict[str, Any]:
        """What `handrail check --json` prints."""
        return {
            "name": self.name,
            "verdict": self.verdict,
            "facts": self.facts,
            "findings": [finding.to_json() for finding in self.findings],
            "checked": self.checked,
            "not_checked": [f"{part}: {reason}" for part, reason in self.not_checked.items()],
        }

    def __repr__(self) -> str:
        lines = (f"{each.severity.upper()} {each.kind}: {each.message} {each.next_step}" for each in self.findings)
        return "\n".join([f"{self.name}: {self.verdict}", *lines])

    def _run(self, part: str, test: Callable[..., Iterable[Finding]], *arguments: Any) -> list[Finding]:
        found: list[Finding] = []
        try:
            found.extend(test(*arguments))
            self.checked.append(part)
        except Missing as missing:
            self.not_checked[part] = f"{missing}."
        self.findings += found
        return found


@validated
def check(
    env: Any,
    *,
    success: SignalSource = None,
    failure: SignalSource = None,
    seconds: Annotated[float, Field(gt=0)] = 10,
) -> Check:
    """Test an environment for the faults that spoil training. It needs no policy.

    Args:
        env: A Gymnasium id, `module:factory`, a function that makes an environment, or an environment.
        success: What counts as reaching a goal, as for `RecordRun`.
        failure: What counts as a failure, likewise.
        seconds: About the longest to play for. A slow environment may need more to be checked in full.

    Returns:
        A `Check`, with its `findings`.

    Example:
        >>> blind = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: 0 * seen, None)
        >>> handrail.check(blind).findings[0].kind
        'bad-observations'
    """
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):

        def made() -> Tester:
            return Tester(stack.enter_context(_make(env)), success, failure)

        is_given = isinstance(env, gymnasium.Env)
        tester = Tester(env, success, failure) if is_given else made()
        stack.enter_context(unrecorded(tester.env))
        result = Check(env if isinstance(env, str) else type(tester.env.unwrapped).__name__)
        try:
            _test(result, tester, None if is_given else made, seconds)
        except Crash as crash:
            result.findings.append(
                Finding("bad-interface", "critical", f"{crash}.", {}, "Put that right, and check again.")
            )
            done = (*result.checked, *result.not_checked, "interface")
            result.not_checked |= {part: "the environment raised an error." for part in _PARTS if part not in done}
        # Last, since it plays too, and the first episode must be of a fresh environment.
        theirs = gymnasium_findings(tester.env if is_given else made().env)
    result.checked.insert(0, "interface")
    ours = {finding.kind for finding in result.findings if finding.severity != "info"}
    result.findings += [finding for finding in theirs if finding.kind not in ours]
    result.findings.sort(key=lambda finding: -rank(finding.severity))
    return result


def _make(env: Any) -> gymnasium.Env[Any, Any]:
    if isinstance(env, str):
        return make_environment(env)
    try:
        made = env() if callable(env) else env
    except Exception as error:  # The user's code may raise anything.
        raise HandrailError(f"cannot make the environment: {first_line(error)}") from None
    if not isinstance(made, gymnasium.Env):
        raise HandrailError(
            f"check takes a single Gymnasium environment, or its id or factory, not a {type(made).__name__}"
        )
    return made


def _test(result: Check, tester: Tester, fresh: Callable[[], Tester] | None, seconds: float) -> None:
    env, episodes = tester.env, _play(tester, seconds)
    result.facts = _describe(tester, episodes)
    result._run("observations", check_observations, env.observation_space, episodes)
    result._run("action space", check_action_space, env.action_space)
    tester.allow(0.2 * seconds)
    can_replay = not result._run("seeding and resets", check_repeats, tester, episodes[0], fresh)
    limits = [each._max_episode_steps for each in wrappers_of(env) if isinstance(each, gymnasium.wrappers.TimeLimit)]
    result._run("time limits", check_endings, episodes, min(limits, default=None))
    tester.allow(0.2 * seconds)
    result._run("actions", partial(check_effects, tester) if can_replay else _cannot_compare)
    tester.allow(0.1 * seconds)
    result._run("rewards", check_rewards, tester, episodes, can_replay)


def _cannot_compare() -> list[Finding]:
    raise Missing("two episodes cannot be compared until they repeat")


def _play(tester: Tester, seconds: float) -> list[Episode]:
    """At random, and then holding each action."""
    episodes: list[Episode] = []

    def has_room() -> bool:
        return tester.has_time and tester.steps * len(episodes[0].observations[0]) < _MOST_VALUES

    tester.allow(0.35 * seconds)
    for seed in count():
        episodes.append(tester.play(seed, tester.random_actions(seed), RANDOM))
        has_enough = tester.steps >= _RANDOM_STEPS and len(episodes) >= _FEWEST_RANDOM_EPISODES
        if has_enough or len(episodes) >= _RANDOM_EPISODES or not has_room():
            break
    tester.allow(0.15 * seconds)
    for seed in range(_HELD_EPISODES):
        episodes += (tester.play(seed, actions, way) for way, actions in tester.held_actions().items() if has_room())
    return episodes


def _describe(tester: Tester, episodes: list[Episode]) -> list[str]:
    ended = [each for each in episodes if each.way == RANDOM and each.has_ended]
    facts = [f"{counted(tester.steps, 'step')} were played, at random and holding one action."]
    if ended:
        length, reward = np.mean([(len(each), each.total) for each in ended], axis=0)
        facts.append(f"A random episode earns {short_number(reward)} in {short_number(length)} steps, on average.")
    if len(rewards := {reward for each in episodes for reward in each.rewards}) == 1:
        facts.append(f"Every step paid {rewards.pop():g}, so an agent may have to explore far before it learns.")
    if not tester.success.seen:
        facts.append("It reports no success. If the task has a goal, name its info key with --success.")
    return facts
