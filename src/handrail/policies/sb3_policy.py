"""Question a Stable-Baselines3 policy, live or rebuilt, leaving its mode and every generator as they were."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space

from handrail.errors import HandrailError
from handrail.policies.policy import Choice, Policy, describe_actions

SAMPLED_ACTIONS = 32
"""With continuous actions, the critic is asked about this many, drawn uniformly and always the same."""


def why_unmeasurable(network: Any) -> str | None:
    if hasattr(network, "lstm_actor"):
        return "it is recurrent, so a state alone does not settle its choice"
    if hasattr(network, "critic") or isinstance(network.action_space, spaces.Discrete):
        return None
    if isinstance(network.action_space, spaces.Box):
        return "its actions are continuous, and it has no critic of actions"
    return f"its actions are {type(network.action_space).__name__}, and criticality compares single choices"


def statistics_of(normaliser: Any) -> dict[str, Any] | None:
    """A `VecNormalize`'s mean and deviation for each part of an observation. A plain one is the part named ""."""
    if normaliser is None or not normaliser.norm_obs:
        return None
    moments = normaliser.obs_rms if isinstance(normaliser.obs_rms, dict) else {"": normaliser.obs_rms}
    parts = {
        key: {"mean": each.mean.tolist(), "deviation": np.sqrt(each.var + normaliser.epsilon).tolist()}
        for key, each in moments.items()
    }
    return {"parts": parts, "clip": normaliser.clip_obs}


class SB3Policy(Policy):
    """Takes raw observations. `statistics` are those of the `VecNormalize` that it was trained under."""

    def __init__(self, network: Any, statistics: Mapping[str, Any] | None = None) -> None:
        self.network, self._statistics = network, statistics
        space = network.observation_space
        self._parts: dict[str, Any] | None = (
            dict(sorted(space.spaces.items())) if isinstance(space, spaces.Dict) else None
        )
        sizes = [math.prod(part.shape) for part in (self._parts or {}).values()]
        self.observation_shape = (sum(sizes),) if self._parts else space.shape
        self._cuts = np.cumsum(sizes)[:-1]
        self.output = "probabilities" if hasattr(network, "action_net") else "q_values"
        self.action_count = int(getattr(network.action_space, "n", SAMPLED_ACTIONS))
        self.why_no_scores = why_unmeasurable(network)
        if hasattr(network, "lstm_actor") or "action_masks" in inspect.signature(network.predict).parameters:
            self.why_no_rollouts = "rollouts carry neither the memory of RecurrentPPO nor the masks of MaskablePPO"

    @property
    def has_finite_weights(self) -> bool:
        return all(weight.isfinite().all() for weight in self.network.parameters())

    def fit(self, observations: Any) -> np.ndarray:
        if self._parts is None:
            return super().fit(_channels_first(observations, self.network.observation_space))
        if isinstance(observations, Mapping):
            if observations.keys() != self._parts.keys():
                raise HandrailError(f"the policy's observations have the parts {list(self._parts)}")
            observations = {key: _channels_first(observations[key], part) for key, part in self._parts.items()}
        return super().fit(observations)

    @property
    def actions(self) -> str:
        return describe_actions(self.network.action_space)

    @property
    def is_stochastic(self) -> bool:
        return super().is_stochastic or hasattr(getattr(self.network, "actor", None), "log_std")

    def choose(self, observations: Any, memory: np.ndarray, space: Any, luck: np.random.Generator | None) -> Choice:
        choice = self.act(observations, memory, space, luck)
        is_scored = choice.scores is not None or self.why_no_scores
        return choice if is_scored else choice._replace(scores=self.scores(observations))

    def act(self, observations: Any, memory: np.ndarray, space: Any, luck: np.random.Generator | None) -> Choice:
        if isinstance(space, spaces.Discrete):
            return super().choose(observations, memory, space, luck)
        self.network.action_space = space  # A zip's own bounds are pickled, and `predict` scales to them.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0 if luck is None else luck.integers(2**31))
            actions, _ = self.network.predict(self._as_trained(self.fit(observations)), deterministic=luck is None)
        return Choice(actions, None, memory)

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(observations):
            return np.zeros((0, self.action_count)), memory
        modes = {module: module.training for module in self.network.modules()}
        try:
            self.network.eval()
            with torch.no_grad():
                batch, _ = self.network.obs_to_tensor(self._as_trained(observations))
                return self._forward(batch).cpu().numpy().astype(np.float64), memory
        finally:
            for module, was_training in modes.items():
                module.training = was_training

    def _as_trained(self, observations: np.ndarray) -> Any:
        parts = {"": np.ascontiguousarray(observations)}
        if self._parts:
            pieces = zip(self._parts.items(), np.split(observations, self._cuts, axis=1), strict=True)
            parts = {key: piece.reshape(-1, *space.shape) for (key, space), piece in pieces}
        if self._statistics:
            limit = self._statistics["clip"]
            for key, moments in self._statistics["parts"].items():
                parts[key] = np.clip((parts[key] - moments["mean"]) / moments["deviation"], -limit, limit)
        return parts if self._parts else parts[""]

    def _forward(self, batch: Any) -> torch.Tensor:
        network = self.network
        if hasattr(network, "quantile_net"):
            return network.quantile_net(batch).mean(dim=1)
        if hasattr(network, "q_net"):
            return network.q_net(batch)
        if hasattr(network, "critic"):
            return self._ask_critic(batch)
        if type(network).get_distribution is not ActorCriticPolicy.get_distribution:
            return network.get_distribution(batch).distribution.probs
        # Its own steps, without the distribution, which it would keep and which refuses NaN.
        features = network.extract_features(batch)
        actor_features = features if network.share_features_extractor else features[0]
        return network.action_net(network.mlp_extractor.forward_actor(actor_features)).softmax(dim=1)

    def _ask_critic(self, batch: Any) -> torch.Tensor:
        network = self.network
        count = len(next(iter(batch.values())) if self._parts else batch)
        # Critics take actions scaled to [-1, 1].
        actions = np.random.default_rng(0).uniform(-1, 1, (SAMPLED_ACTIONS, math.prod(network.action_space.shape)))
        columns = []
        for action in torch.as_tensor(actions, dtype=torch.float32, device=network.device):
            answers = network.critic(batch, action.expand(count, -1))
            # SAC and TD3 go by their lower critic. TQC answers with quantiles.
            is_quantiles = isinstance(answers, torch.Tensor)
            columns.append(answers.mean(dim=(1, 2)) if is_quantiles else torch.cat(answers, dim=1).amin(dim=1))
        return torch.stack(columns, dim=1)


def _channels_first(images: Any, space: spaces.Space[Any]) -> Any:
    """Stable-Baselines3 moves an image's colours to the front, where an environment has them last."""
    shape: Any = np.shape(images)[1:] if is_image_space(space) else ()
    if len(shape) == 3 and shape != space.shape and (shape[2], *shape[:2]) == space.shape:
        return np.moveaxis(images, 3, 1)
    return images
