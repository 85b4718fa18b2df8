"""Try each action in a scenario of your own. `highway-v0` works in place of ours."""

from pathlib import Path

import gymnasium

import handrail

env = gymnasium.make("handrail/Highway-v0")
for action, name in enumerate(["left", "idle", "right", "faster", "slower"]):
    handrail.load_scenario(env, Path(__file__).with_name("boxed-in.toml"))
    crashed = any(env.step(each)[2] for each in (action, 1, 1, 1))
    print(f"{name}: {'crash' if crashed else 'safe'}")
