"""Where probe states come from: a file, the record, an environment, or thin air."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from handrail.errors import HandrailError, first_line
from handrail.policies import Policy
from handrail.policies.policy import fit_observations
from handrail.rollouts.environments import make_environment
from handrail.rollouts.probing import collect_probes
from handrail.runs import Probes, Run

MAX_PROBES = 100_000
MAX_PROBE_BYTES = 2_000_000_000
_SYNTHETIC_PROBES = 64


class ProbeMisfit(HandrailError):
    """The user's probes or environment belong to another task than this run's."""


@dataclass(frozen=True)
class ProbeSource:
    """What the user asked for. With neither, the record's own probes are used, or else synthetic ones."""

    given: Probes | None = None
    env: str | None = None

    def probes_for(self, run: Run, policy: Policy) -> Probes:
        if self.given:
            return _fitted(self.given, policy)
        if self.env:
            with make_environment(self.env) as environment:
                try:
                    return collect_probes(policy, environment)
                except HandrailError as error:
                    raise ProbeMisfit(f"--env {self.env} does not fit {run.name}: {error}") from None
        return run.probes or _synthetic(policy)


def read_probe_file(path: Path) -> Probes:
    if not path.is_file():
        raise HandrailError(f"the probes file {path} does not exist")
    if path.stat().st_size > MAX_PROBE_BYTES:
        raise HandrailError(f"{path} is larger than the {MAX_PROBE_BYTES // 10**9} GB allowed for probes")
    try:
        states = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise HandrailError(f"{path} is not an array of numbers from numpy.save ({first_line(error)})") from None
    if states.dtype.kind not in "biuf" or states.ndim == 0 or not 0 < len(states) <= MAX_PROBES:
        raise HandrailError(
            f"{path} must hold 1 to {MAX_PROBES:,} observations as numbers, not {states.dtype} {list(states.shape)}"
        )
    if not np.isfinite(states).all():
        raise HandrailError(f"{path} holds NaN or infinite values")
    native = np.array(states, states.dtype.newbyteorder("="))
    return Probes(native, ["the probe states"] * len(states), "given")


def _fitted(probes: Probes, policy: Policy) -> Probes:
    if probes.observations.shape == policy.observation_shape != ():  # One observation, saved without a batch axis.
        return Probes(probes.observations[None], probes.labels[:1], probes.origin)
    try:
        fit_observations(probes.observations, policy.observation_shape)
    except HandrailError as error:
        raise ProbeMisfit(f"the probes have the wrong shape: {error}") from None
    return probes


def _synthetic(policy: Policy) -> Probes:
    generator, shape = np.random.default_rng(0), (_SYNTHETIC_PROBES, *policy.observation_shape)
    states: np.ndarray
    if len(policy.observation_shape) == 3:
        states = generator.integers(256, size=shape, dtype=np.uint8)
    elif policy.observation_shape == ():
        states = np.zeros(shape, int)  # The one value that every discrete space has.
    else:
        states = generator.uniform(-1, 1, shape).astype(np.float32)
    return Probes(states, ["synthetic states"] * len(states), "synthetic")
