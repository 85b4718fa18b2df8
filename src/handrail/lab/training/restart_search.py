"""Find the states shortly before a policy's collisions, from which another action avoids them."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from handrail.control.repair.plan import Failure, Plan
from handrail.core.plugins import world_id
from handrail.evaluation.loop import Decision, run_policy
from handrail.evaluation.snapshots import reseed
from handrail.io.policies import Policy
from handrail.lab.worlds.restarting import KEPT_STATES
from handrail.lab.worlds.simulator import WorldSimulator
from handrail.lab.worlds.world import World

_LEADS, _COPIES, _LONGEST = (2, 4, 8, 16, 32), 16, 1000


class RestartSearch:
    def __init__(self, world: World, plan: Plan) -> None:
        self.world, self._simulator, self._plan, self.steps = world, WorldSimulator(world), plan, 0
        self._rng, self._found = np.random.default_rng([plan.seed, 2]), deque[Any](maxlen=KEPT_STATES)
        self._saved: list[Any] | None = None

    def find(self, policy: Policy, steps: float) -> list[Any]:
        """The states of this search and of earlier ones, the newest first."""
        limit = self.steps + steps
        if self._saved is None:
            saved = [self._replay(each) for each in self._plan.saved[: KEPT_STATES // 2]]
            self._saved = [states[max(0, len(states) - lead)] for states in saved for lead in _LEADS[1:3]]
        while self.steps < limit:
            episodes = list(self._play(policy))
            if pick_step := self._plan.pick_step:
                self._found.extend(states[pick_step(seen)] for states, seen, _ in episodes)
            else:
                self._found.extend(self._last_chances(policy, [states for states, _, hit in episodes if hit]))
        return [*self._saved[: KEPT_STATES // 2], *reversed(self._found)]

    def _play(self, policy: Policy) -> Iterator[tuple[Sequence[Any], Sequence[Any], bool]]:
        """Each episode's states and observations up to any collision, and whether there was one."""
        simulator, states, seen = self._simulator, list[Any](), list[Any]()
        first, live = simulator.reset(self._seeds(_COPIES)), np.ones(_COPIES, bool)

        def keep(decision: Decision) -> None:
            states.append(simulator.save_all())
            seen.append(decision.observations)

        for step in run_policy(policy, simulator, first, policy.blank_memory(_COPIES), None, keep):
            self.steps += int(live.sum())
            hit = step.infos["collided"]
            ends = live & (hit | step.terminated | step.truncated | (len(states) == _LONGEST))
            for copy in np.flatnonzero(ends).tolist():
                yield _OfCopy(list(states), copy), [each[copy] for each in seen], hit[copy]
            if not (live := live & ~ends).any():
                return

    def _last_chances(self, policy: Policy, episodes: list[Sequence[Any]]) -> Iterator[Any]:
        """Twice as far back as the nearest state from which holding some action avoids the collision."""
        count = len(self.world.action_names)
        for lead in _LEADS:
            if not episodes:
                return
            starts = [each[max(0, len(each) - lead)] for each in episodes]
            tries = self._avoids(policy, [each for each in starts for _ in range(count)], lead)
            is_avoided = list(map(any, tries.reshape(-1, count)))
            yield from (each[max(0, len(each) - 2 * lead)] for each, ok in zip(episodes, is_avoided, strict=True) if ok)
            episodes = [each for each, ok in zip(episodes, is_avoided, strict=True) if not ok and len(each) > lead]

    def _avoids(self, policy: Policy, states: Sequence[Any], lead: int) -> np.ndarray:
        simulator, held = self._simulator, np.arange(len(states)) % len(self.world.action_names)
        simulator.restore(states, self._seeds(len(states)))
        live, has_hit = np.ones(len(states), bool), np.zeros(len(states), bool)

        def hold(decision: Decision) -> None:
            if decision.number < lead:
                decision.actions[:] = held

        blank = np.zeros((len(states), *self.world.observation_shape), np.float32)  # The first action is held anyway.
        for step in run_policy(policy, simulator, blank, policy.blank_memory(len(states)), None, hold):
            self.steps += int(live.sum())
            has_hit |= live & step.infos["collided"]
            live &= ~(has_hit | step.terminated | step.truncated)
            if step.decision.number >= lead + lead // 2 or not live.any():
                break
        return ~has_hit

    def _replay(self, failure: Failure) -> list[Any]:
        env: Any = gymnasium.make(world_id(self._plan.env["name"]), config=self._plan.env).unwrapped
        env.reset(seed=failure.seed)
        states = []
        for step, action in enumerate(failure.actions):
            states.append(env.state)
            if step in failure.reseeds:
                reseed(env, failure.reseeds[step])
            env.step(action)
        self.steps += len(states)
        return states

    def _seeds(self, count: int) -> np.ndarray:
        return self._rng.integers(2**63, size=count)


class _OfCopy(Sequence[Any]):
    """One copy's states, cut from the batches only when they are asked for."""

    def __init__(self, batches: list[Any], copy: int) -> None:
        self._batches, self._copy = batches, copy

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, step: Any) -> Any:
        return jax.tree.map(lambda leaf: np.array(np.asarray(leaf)[self._copy]), self._batches[step])
