"""`python benchmarks` runs every benchmark of speed and memory, each in a process of its own. Or name some."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

PEERS = {
    "highway_speed": "envpool",
    "arena_speed": "envpool",
    "dqn_speed": "highway_env",
    "ppo_speed": "stable_baselines3",
    "matmul_share": "jax",
    "callback_cost": "stable_baselines3",
    "recorder_cost": "rsl_rl",
    "what_if_speed": "highway_env",
    "evaluate_speed": "stable_baselines3",
    "evaluate_growth": "gymnasium",
    "guard_speed": "stable_baselines3",
    "footprint": "gymnasium",
    "audit_speed": "tbparse",
    "audit_episodes": "polars",
    "dashboard_speed": "playwright",
    "ppo_memory": "resource",
}

missed = []
for name in sys.argv[1:] or PEERS:
    print(f"\n== {name}", flush=True)
    if not find_spec(PEERS[name]):
        missed.append(f"{name} needs {PEERS[name]}")
    elif subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode:
        missed.append(f"{name} failed")
sys.exit("\n".join(missed) or None)
