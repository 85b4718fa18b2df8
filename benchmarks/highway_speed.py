"""The batched highway against EnvPool's C++ port, both through `step` with random actions. Needs envpool."""

import gymnasium
import numpy as np
from timing import pin_to_one_core, race

pin_to_one_core()

import envpool

import handrail  # noqa: F401 (registers the worlds)

COPIES = 64


def stepping(envs, batches: int):
    actions = np.random.default_rng(0).integers(5, size=(batches, COPIES), dtype=np.int32)
    envs.reset()

    def run() -> int:
        for batch in actions:
            envs.step(batch)
        return actions.size

    return run


if __name__ == "__main__":
    for name, batches in (("Highway-v0", 60), ("HighwayFast-v0", 500)):
        theirs = envpool.make_gymnasium(name, num_envs=COPIES, num_threads=1)
        ours = gymnasium.make_vec(f"handrail/{name}", COPIES)
        race(name, {f"EnvPool {envpool.__version__}": stepping(theirs, batches), "Handrail": stepping(ours, batches)})
