"""A Stable-Baselines3 model that can train on, made from a policy and the readable settings that came with it."""

import inspect
import io
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from handrail.core.errors import HandrailError
from handrail.evaluation.environments import record_of
from handrail.integrations.sb3.hyperparameters import hyperparameters_of
from handrail.io.policies.names import step_in_name
from handrail.io.policies.sb3_zip import read_sb3_zip
from handrail.io.runs import read_header

_ALGORITHMS: dict[str, Any] = {"PPO": PPO, "DQN": DQN, "SAC": SAC}
_CARRIED = (
    *("gamma", "batch_size", "max_grad_norm", "sde_sample_freq", "tau", "target_update_interval"),
    *("n_epochs", "gae_lambda", "clip_range", "ent_coef", "vf_coef", "target_kl", "normalize_advantage"),
)
_NOT_SETTINGS = ("observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs")


def algorithm_of(network: Any) -> Any:
    for algorithm in _ALGORITHMS.values():
        if isinstance(network, algorithm.policy_aliases["MlpPolicy"]) and not hasattr(network, "lstm_actor"):
            return algorithm
    raise HandrailError(
        f"repair trains Stable-Baselines3's PPO, DQN and SAC, and this is a {type(network).__name__}. "
        "Train it on yourself, in handrail.RestartBeforeFailures(env)"
    )


def settings_of(given: Any, path: Path | None) -> dict[str, Any]:
    """Those of a model in memory, a zip or a recorded run. A schedule is given by its first value, if that is known."""
    if path is None:
        if not hasattr(given, "learn"):
            return {}
        counts = {"num_timesteps": given.num_timesteps, "_n_updates": given._n_updates}
        return hyperparameters_of(given) | counts | _temperature(vars(given))
    if path.suffix.lower() != ".zip":
        record = record_of(path)
        return (read_header(record).hyperparameters if record else {}) | {"num_timesteps": step_in_name(path)}
    data = read_sb3_zip(path).data
    settings = {name: value for name, value in data.items() if isinstance(value, int | float | str)}
    for name in ("learning_rate", "clip_range"):
        if first := re.search(r"\b(?:val|start)\W+(\d[\d.e-]*)", str(data.get(name))):
            settings[name] = float(first[1])
    with suppress(KeyError), zipfile.ZipFile(path) as archive, archive.open("pytorch_variables.pth") as member:
        settings |= _temperature(torch.load(io.BytesIO(member.read(100_000)), "cpu", weights_only=True) or {})
    return settings


def _temperature(variables: Mapping[str, Any]) -> dict[str, str]:
    """SAC goes on tuning it from where it was."""
    logarithm = variables.get("log_ent_coef")
    return {} if logarithm is None else {"ent_coef": f"auto_{logarithm.exp().item():.10f}"}


def usual(algorithm: Any, name: str) -> Any:
    return inspect.signature(algorithm).parameters[name].default


def rebuild_model(network: Any, envs: VecEnv, settings: Mapping[str, Any], steps: int, seed: int) -> Any:
    """With the network's weights, a new optimiser and an empty buffer. It updates as often a step as it did."""
    algorithm = algorithm_of(network)
    taken = inspect.signature(algorithm).parameters
    options = {name: settings[name] for name in _CARRIED if name in settings and name in taken}
    layers = {key: value for key, value in network._get_constructor_parameters().items() if key not in _NOT_SETTINGS}
    if layers.pop("use_sde", False):
        options["use_sde"] = True
    if algorithm is not DQN:
        layers["share_features_extractor"] = network.share_features_extractor
    if algorithm is PPO:
        rollout = settings.get("n_steps", usual(PPO, "n_steps")) * settings.get("n_envs", 1)
        batches = max(1, min(rollout, steps // 8) // options.get("batch_size", 64))
        share = max(2, min(options.get("batch_size", 64), rollout, steps // 8) // envs.num_envs)
        options |= {"n_steps": batches * share, "batch_size": share * envs.num_envs}  # So that no batch is cut short.
    else:
        updates = _updates_a_step(algorithm, settings) * envs.num_envs
        options |= {"train_freq": max(1, round(1 / updates)), "gradient_steps": max(1, round(updates))}
        options |= {"learning_starts": 0, "buffer_size": min(settings.get("buffer_size", steps), steps)}
    if algorithm is DQN:
        epsilon = settings.get("exploration_final_eps", usual(DQN, "exploration_final_eps"))
        options |= {"exploration_initial_eps": epsilon, "exploration_final_eps": epsilon}
    model = algorithm(type(network), envs, policy_kwargs=layers, seed=seed, **options)
    model.policy.load_state_dict(network.state_dict())
    return model


def _updates_a_step(algorithm: Any, settings: Mapping[str, Any]) -> float:
    """A zip keeps `train_freq` only as a pickle, but its counts tell the same."""
    if settings.get("_n_updates"):
        return settings["_n_updates"] / max(1, settings["num_timesteps"] - settings.get("learning_starts", 0))
    if (updates := settings.get("gradient_steps", 1)) < 0:
        return 1
    return max(1, updates) / settings.get("train_freq", usual(algorithm, "train_freq")) / settings.get("n_envs", 1)


def normalised(envs: VecEnv, statistics: Mapping[str, Any], scales_rewards: bool, discount: float) -> VecNormalize:
    """Observations keep the statistics that the policy learned with. Those of the rewards are measured anew."""
    parts = statistics["parts"]
    if any(part["layout"] for part in parts.values()):
        raise HandrailError(
            "repair cannot train under a VecFrameStack that lies over VecNormalize. Train it on yourself, in "
            "handrail.RestartBeforeFailures(env)"
        )
    keys = None if "" in parts else list(parts)
    envs = VecNormalize(
        envs, norm_reward=scales_rewards, clip_obs=statistics["clip"], gamma=discount, norm_obs_keys=keys
    )
    for key, part in parts.items():
        kept: Any = envs.obs_rms[key] if isinstance(envs.obs_rms, dict) else envs.obs_rms
        kept.mean, kept.var = np.array(part["mean"]), (np.square(part["deviation"]) - envs.epsilon).clip(0)
        kept.count = 1e15  # So that new observations no longer move them.
    return envs
