"""Search a failure backwards, for the last step at which another action would have avoided it."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from handrail.evaluation.loop import Decision
from handrail.evaluation.reliability.cases import job_for
from handrail.evaluation.reliability.disturbances import features_of
from handrail.evaluation.reliability.episodes import Episode, Player
from handrail.evaluation.reliability.progress import OnProgress
from handrail.io.cases import Case

MOST_ALTERNATIVES = 24


class Search(NamedTuple):
    earliest: int
    """The last step that was looked at. If there is an `action`, that is its step."""
    action: Any = None
    episode: Episode | None = None
    """What followed the action."""
    is_exhaustive: bool = False
    """Every other action was tried at each step."""


def find_last_chance(
    case: Case, actions: Sequence[Any], masks: Sequence[Any], player: Player, budget: int, on_progress: OnProgress
) -> Search:
    """Change one action, and let the player's policy go on from there or, without one, the saved actions."""
    space, limit = player.copies.action_space, player.learned.steps + budget
    alternatives, step = _alternatives(space), min(case.failed_at, len(actions)) + 1
    is_exhaustive = isinstance(space, spaces.Discrete) and space.n <= MOST_ALTERNATIVES
    while step > 1 and player.learned.steps < limit:
        step -= 1
        on_progress("Steps searched", case.failed_at - step, case.failed_at)
        others = [
            each for each in alternatives if not np.array_equal(features_of(each), features_of(actions[step - 1]))
        ]
        if masks and isinstance(space, spaces.Discrete):
            others = [each for each in others if masks[step - 1][each - space.start]]
        for action, episode in zip(others, _try(case, actions, step, others, player), strict=True):
            if _avoids(episode, case, player):
                return Search(step, action, episode, is_exhaustive)
    return Search(step, is_exhaustive=is_exhaustive)


def grace_of(case: Case) -> int:
    """A failure within this many steps of the saved one is the same failure, put off."""
    return max(10, case.failed_at // 5)


def _avoids(episode: Episode, case: Case, player: Player) -> bool:
    if not episode.failure:
        return True
    return not player.failure.is_total and (episode.failed_at or 0) > case.failed_at + grace_of(case)


def _try(case: Case, actions: Sequence[Any], step: int, others: Sequence[Any], player: Player) -> list[Episode]:
    if not player.policies:
        rest = [*actions[step:], *[actions[-1]] * grace_of(case)]
        return [player.repeat(job_for(case), [*actions[: step - 1], other, *rest]) for other in others]
    policy, episodes = player.policies[0], []
    width = player.width_for(policy)
    for start in range(0, len(others), width):
        forced = others[start : start + width]

        def override(decision: Decision, forced: Sequence[Any] = forced) -> None:
            if decision.number < step:
                for copy, other in enumerate(forced):
                    decision.actions[copy] = other if decision.number == step - 1 else actions[decision.number]

        episodes += player.play_together(policy, job_for(case, len(forced)), override=override)
    return episodes


def _alternatives(space: spaces.Space[Any]) -> list[Any]:
    """Every choice if there are few. Otherwise the middle and the extremes, and then random actions."""
    if isinstance(space, spaces.Discrete) and space.n <= MOST_ALTERNATIVES:
        return list(range(space.start, space.start + space.n))
    space, chosen = deepcopy(space), []
    space.seed(0)
    if isinstance(space, spaces.Box) and space.is_bounded():
        middle = space.low / 2 + space.high / 2
        axes = np.eye(min(middle.size, MOST_ALTERNATIVES // 3), middle.size, dtype=bool).reshape(-1, *space.shape)
        ends = [np.where(axis, end, middle) for axis in axes for end in (space.low, space.high)]
        chosen = [each.astype(space.dtype) for each in (middle, space.low, space.high, *ends)]
    return chosen + [space.sample() for _ in range(MOST_ALTERNATIVES - len(chosen))]
