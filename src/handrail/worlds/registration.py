"""The worlds' Gymnasium ids."""

import gymnasium

GYMNASIUM_IDS = {
    "cliff-maze": "handrail/CliffMaze-v0",
    "highway": "handrail/Highway-v0",
    "highway-fast": "handrail/HighwayFast-v0",
}


def register_worlds() -> None:
    for name, env_id in GYMNASIUM_IDS.items():
        gymnasium.register(
            env_id,
            entry_point="handrail.worlds.gym_adapters:WorldEnv",
            vector_entry_point="handrail.worlds.gym_adapters:WorldVectorEnv",
            kwargs={"name": name},
        )
