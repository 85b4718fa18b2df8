"""A Stable-Baselines3 model's settings, as plain values."""

from typing import Any

_NAMES = (
    *("gamma", "n_envs", "batch_size", "max_grad_norm", "use_sde"),
    *("n_steps", "n_epochs", "gae_lambda", "ent_coef", "vf_coef", "target_kl", "normalize_advantage"),
    *("buffer_size", "learning_starts", "gradient_steps", "tau", "target_update_interval"),
    *("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"),
)
_SCHEDULES = {"learning_rate": "lr_schedule", "clip_range": "clip_range"}


def hyperparameters_of(model: Any) -> dict[str, Any]:
    """A schedule is given by its first value."""
    policy, normaliser = model.policy, model.get_vec_normalize_env()
    settings = {
        "algorithm": type(model).__name__,
        **{name: float(schedule(1.0)) for name, key in _SCHEDULES.items() if (schedule := getattr(model, key, None))},
        **{name: getattr(model, name, None) for name in _NAMES},
        "optimizer": policy.optimizer_class.__name__,
        "activation": getattr(getattr(policy, "activation_fn", None), "__name__", None),
        "net_arch": str(getattr(policy, "net_arch", "")) or None,
        "squashes_actions": policy.squash_output,
        "normalize_observations": bool(normaliser and normaliser.norm_obs),
        "normalize_rewards": bool(normaliser and normaliser.norm_reward),
    }
    if train_freq := getattr(model, "train_freq", None):
        settings["train_freq"] = train_freq.frequency if train_freq.unit.value == "step" else None
    plain = {name: value.item() if hasattr(value, "item") else value for name, value in settings.items()}
    return {name: value for name, value in plain.items() if isinstance(value, int | float | str)}


def has_lost_normalisation(model: Any, earlier: dict[str, Any]) -> bool:
    """Whether a trained model goes on without the statistics that it learned with. `earlier` is from its record."""
    if not model._n_updates:
        return False
    if (normaliser := model.get_vec_normalize_env()) is None or not normaliser.norm_obs:
        # An on-policy model keeps raw observations only under a normaliser.
        had_one = normaliser is None and hasattr(model, "rollout_buffer") and model._last_original_obs is not None
        return had_one or bool(earlier.get("normalize_observations"))
    parts = normaliser.obs_rms.values() if isinstance(normaliser.obs_rms, dict) else [normaliser.obs_rms]
    return all(part.count <= 2 * model.n_envs for part in parts)
