"""Stable-Baselines3's own stock policies, rebuilt from readable settings and plain weights."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor, NatureCNN
from stable_baselines3.dqn.policies import DQNPolicy

from handrail.errors import HandrailError, first_line
from handrail.policies.policy import Policy
from handrail.policies.sb3_spaces import class_name, rebuild_space

# By the module that defines the class: a subclass elsewhere may compute anything from the same weights.
_STOCK_POLICIES: dict[str, Any] = {
    "stable_baselines3.dqn.policies": DQNPolicy,
    "sb3_contrib.qrdqn.policies": QRDQNPolicy,
    "stable_baselines3.common.policies": ActorCriticPolicy,
}
_STOCK_EXTRACTORS = {str(extractor): extractor for extractor in (FlattenExtractor, NatureCNN)}
_PLAIN_SETTINGS = {
    "net_arch",
    "n_quantiles",
    "normalize_images",
    "share_features_extractor",
    "features_extractor_kwargs",
}
_TRAINING_SETTINGS = {":type:", "optimizer_class", "optimizer_kwargs", "ortho_init", "log_std_init", "use_sde"}


class SB3Policy(Policy):
    """Wraps a live policy as well as a rebuilt one, and leaves its mode and generators as they were."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self.output = "probabilities" if isinstance(network, ActorCriticPolicy) else "q_values"
        self.observation_shape = network.observation_space.shape
        self.action_count = int(network.action_space.n)

    @property
    def has_finite_weights(self) -> bool:
        return all(weight.isfinite().all() for weight in self.network.parameters())

    def _evaluate(self, observations: np.ndarray) -> np.ndarray:
        if not len(observations):
            return np.zeros((0, self.action_count))
        was_training = self.network.training
        try:
            with torch.no_grad():
                # This also switches to evaluation mode.
                batch, _ = self.network.obs_to_tensor(np.ascontiguousarray(observations))
                return self._forward(batch).cpu().numpy().astype(np.float64)
        finally:
            self.network.set_training_mode(was_training)

    def _forward(self, batch: Any) -> torch.Tensor:
        network = self.network
        if isinstance(network, QRDQNPolicy):
            return network.quantile_net(batch).mean(dim=1)
        if isinstance(network, DQNPolicy):
            return network.q_net(batch)
        features = network.extract_features(batch)
        actor_features = features if network.share_features_extractor else features[0]
        return network.action_net(network.mlp_extractor.forward_actor(actor_features)).softmax(dim=1)


def rebuild_policy(data: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> SB3Policy:
    module = data["policy_class"].get("__module__")
    try:
        observations, actions = (rebuild_space(data[key]) for key in ("observation_space", "action_space"))
        if not isinstance(actions, spaces.Discrete):
            raise HandrailError("its actions are continuous, and criticality is measured over discrete ones")
        if module not in _STOCK_POLICIES:
            raise HandrailError(f"its policy class comes from {module}, not from stock DQN, QR-DQN, PPO or A2C")
        settings = _network_settings(data["policy_kwargs"], weights)
        _check_size(settings, weights)
        with torch.random.fork_rng(devices=[]):  # Building draws initial weights; the caller's stream stays put.
            network = _STOCK_POLICIES[module](observations, actions, lambda _: 0.0, **settings)
        network.load_state_dict(weights)
    except HandrailError:
        raise
    except (RuntimeError, TypeError, KeyError, ValueError, AttributeError, AssertionError) as error:
        raise HandrailError(f"its weights do not fit the network it describes ({first_line(error)})") from None
    return SB3Policy(network)


def _check_size(settings: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
    """Refuse a description far larger than its weights before any memory is spent on it."""
    sizes = {size for weight in weights.values() for size in weight.shape}
    widths = [int(width) for width in re.findall(r"\d+", str(settings.get("net_arch")))]
    if not sizes.issuperset(widths) or len(widths) > len(weights):
        raise ValueError(f"no layers of widths {settings['net_arch']} are stored")


def _network_settings(stored: Mapping[str, Any], weights: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {"optimizer_class": lambda *_, **__: None}
    if any(".cnn.0." in name for name in weights):  # CnnPolicy differs from MlpPolicy only in this default.
        settings["features_extractor_class"] = NatureCNN
    for key, value in stored.items():
        if key == "activation_fn":
            if not str(value).startswith("<class 'torch.nn.modules.activation."):
                raise HandrailError(f"its activation function is custom code ({value})")
            settings[key] = getattr(torch.nn, class_name(value))
        elif key == "features_extractor_class":
            if value not in _STOCK_EXTRACTORS:
                raise HandrailError(f"its features extractor is custom code ({value})")
            settings[key] = _STOCK_EXTRACTORS[value]
        elif key in _PLAIN_SETTINGS:
            settings[key] = value
        elif key not in _TRAINING_SETTINGS:
            raise HandrailError(f"it sets {key} in policy_kwargs, whose effect Handrail does not know")
    return settings
