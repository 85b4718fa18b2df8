"""The worlds' Gymnasium ids."""

import gymnasium

_NAMES = ("cliff-maze", "highway", "highway-fast", "push-block", "hallway", "pyramids", "plaza", "crossing", "street")

GYMNASIUM_IDS = {name: f"handrail/{name.title().replace('-', '')}-v0" for name in _NAMES}


def register_worlds() -> None:
    for name, env_id in GYMNASIUM_IDS.items():
        gymnasium.register(
            env_id,
            entry_point="handrail.worlds.gym_adapters:WorldEnv",
            vector_entry_point="handrail.worlds.gym_adapters:WorldVectorEnv",
            kwargs={"name": name},
        )
