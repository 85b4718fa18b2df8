"""Does it matter? Disturb an agent, and count the episodes in which it collides."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from handrail.whatif.driving import Driver, Turn, Visit
from handrail.whatif.settings import WhatIfSettings
from handrail.whatif.simulator import Simulator
from handrail.whatif.truth import find_truth

_TIE_BREAK = 1e-6


class Toll(NamedTuple):
    collisions: float
    """The share of episodes that had one."""
    reward: float
    disturbed: float = 0.0
    """The share of steps whose action was random."""


def at_random(driver: Driver, share: float, episodes: int, steps: int) -> Toll:
    rewards, collided = replace(driver, epsilon=share).play(episodes, lambda turn: None, steps)
    return Toll(float(collided.mean()), float(rewards.mean()), share)


def when_critical(
    driver: Driver, spare: Simulator, shares: tuple[float, ...], episodes: int, steps: int, settings: WhatIfSettings
) -> list[Toll]:
    """Random actions at the truly most critical steps. Its own rating would spare an agent that has forgotten them."""
    foresight = replace(driver, simulator=spare)

    def criticality(visits: list[Visit]) -> np.ndarray:
        # A route has few distinct states, and one in a hundred may be only some of the visits to one of them.
        return find_truth(foresight, visits, settings).criticality + _TIE_BREAK * driver.luck.random(len(visits))

    def disturb_above(threshold: float) -> Toll:
        hits = []

        def steer(turn: Turn) -> None:
            running = np.flatnonzero(turn.is_running)
            hits.append(criticality([driver.visit(turn, copy) for copy in running.tolist()]) > threshold)
            turn.scramble(running[hits[-1]])

        rewards, collided = driver.play(episodes, steer, steps)
        return Toll(float(collided.mean()), float(rewards.mean()), float(np.concatenate(hits).mean()))

    usual = criticality(driver.gather(settings.states))
    return [disturb_above(float(np.quantile(usual, 1 - share))) for share in shares]
