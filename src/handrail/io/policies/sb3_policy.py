"""Evaluate a Stable-Baselines3 policy, live or rebuilt, leaving its mode and every generator as they were."""

import inspect
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space

from handrail.core.errors import HandrailError
from handrail.io.policies.functions import evaluation_mode
from handrail.io.policies.policy import Choice, Policy, describe_actions
from handrail.io.policies.sb3_normalisation import fitted_to, normalise

SAMPLED_ACTIONS = 32
"""With continuous actions, the critic is asked about this many, drawn uniformly and always the same."""


def has_action_critic(network: Any) -> bool:
    """RecurrentPPO has a `critic` too, but of states."""
    return hasattr(network, "critic") and not hasattr(network, "value_net")


def why_unmeasurable(network: Any) -> str | None:
    if has_action_critic(network) or isinstance(network.action_space, spaces.Discrete):
        return None
    if isinstance(network.action_space, spaces.Box):
        return "its actions are continuous, and it has no critic of actions"
    return f"its actions are {type(network.action_space).__name__}, and criticality compares single choices"


class SB3Policy(Policy):
    """Takes raw observations. `statistics` are those of the `VecNormalize` that it was trained under."""

    def __init__(self, network: Any, statistics: Mapping[str, Any] | None = None) -> None:
        self.network, self.statistics = network, statistics
        self._modules = list(network.modules())
        self._is_plain_actor_critic = all(
            getattr(type(network), name, None) is getattr(ActorCriticPolicy, name)
            for name in ("get_distribution", "_predict", "_get_action_dist_from_latent")
        )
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
        self.takes_masks = "action_masks" in inspect.signature(network.predict).parameters
        if self.takes_masks:
            self.assumptions = ("probe states have no action masks, so every action counts in decisiveness",)
        if lstm := getattr(network, "lstm_actor", None):
            self.memory_size = 2 * lstm.num_layers * lstm.hidden_size

    def normalise_by(self, statistics: Mapping[str, Any]) -> None:
        """Take a saved `VecNormalize`'s statistics."""
        shapes = {key: part.shape for key, part in (self._parts or {"": self.network.observation_space}).items()}
        self.statistics, is_stacked = fitted_to(statistics, shapes)
        if is_stacked:
            self.assumptions += ("its observations are taken for a stack of frames, each normalised alike",)

    @property
    def has_state_values(self) -> bool:
        return super().has_state_values or (hasattr(self.network, "value_net") and not self.memory_size)

    def state_values(self, observations: Any) -> np.ndarray:
        if super().has_state_values:
            return super().state_values(observations)
        with self._evaluating():
            batch, _ = self.network.obs_to_tensor(self._as_trained(self.fit(observations)))
            return self.network.predict_values(batch).cpu().numpy().ravel()

    def without_normalisation(self) -> Policy:
        return SB3Policy(self.network)

    def first_action(self, space: Any) -> int:
        """Stable-Baselines3 counts from 0, wherever a `Discrete` space starts."""
        return 0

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

    def choose(
        self, observations: Any, memory: np.ndarray, space: Any, rng: np.random.Generator | None, masks: Any = None
    ) -> Choice:
        choice = self.act(observations, memory, space, rng, masks)
        is_scored = choice.scores is not None or self.why_no_scores
        return choice if is_scored else choice._replace(scores=self.scores(observations))

    def act(
        self, observations: Any, memory: np.ndarray, space: Any, rng: np.random.Generator | None, masks: Any = None
    ) -> Choice:
        if isinstance(space, spaces.Discrete):
            return super().choose(observations, memory, space, rng, masks)
        network, batch = self.network, self.fit(observations)
        network.action_space = space  # A zip's own bounds are pickled, and `predict` scales to them.
        if rng is None and self._is_plain_actor_critic and isinstance(space, spaces.Box) and not network.squash_output:
            with self._evaluating():
                means = self._actor_outputs(network.obs_to_tensor(self._as_trained(batch))[0]).cpu().numpy()
            return Choice(means.reshape(-1, *space.shape).clip(space.low, space.high), None, memory)
        options = {"action_masks": masks} if self.takes_masks else {"state": self._as_states(memory)}
        with torch.random.fork_rng(devices=[]):
            if rng is not None:
                # `torch.manual_seed` also visits every kind of accelerator, which takes longer than the network.
                (torch.default_generator if network.device.type == "cpu" else torch).manual_seed(
                    int(rng.integers(2**31))
                )
                if getattr(getattr(network, "actor", network), "use_sde", False):
                    network.reset_noise(len(batch))
            actions, states = network.predict(self._as_trained(batch), deterministic=rng is None, **options)
        return Choice(actions, None, _as_memory(states) if self.memory_size else memory)

    def _as_states(self, memory: np.ndarray) -> Any:
        """An LSTM's hidden and cell states, each [layers, batch, units]."""
        if not self.memory_size:
            return None
        layers = self.network.lstm_actor.num_layers
        return tuple(np.ascontiguousarray(memory.reshape(len(memory), 2, layers, -1).transpose(1, 2, 0, 3), np.float32))

    def _evaluate(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(observations):
            return np.zeros((0, self.action_count)), memory
        with self._evaluating():
            batch, _ = self.network.obs_to_tensor(self._as_trained(observations))
            if self.memory_size:
                return self._recur(batch, memory)
            return self._forward(batch).cpu().numpy().astype(np.float64), memory

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        with evaluation_mode(self._modules), torch.no_grad():
            yield

    def _as_trained(self, observations: np.ndarray) -> Any:
        parts = {"": np.ascontiguousarray(observations)}
        if self._parts:
            pieces = zip(self._parts.items(), np.split(observations, self._cuts, axis=1), strict=True)
            parts = {key: piece.reshape(-1, *space.shape) for (key, space), piece in pieces}
        if self.statistics:
            parts |= {key: normalise(self.statistics, key, parts[key]) for key in self.statistics["parts"]}
        return parts if self._parts else parts[""]

    def _recur(self, batch: Any, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        device = self.network.device
        states = tuple(torch.as_tensor(each, device=device) for each in self._as_states(memory))
        chances, states = self.network.get_distribution(batch, states, torch.zeros(len(memory), device=device))
        probabilities = chances.distribution.probs.cpu().numpy().astype(np.float64)
        return probabilities, _as_memory([each.cpu().numpy() for each in states])

    def _forward(self, batch: Any) -> torch.Tensor:
        network = self.network
        if hasattr(network, "quantile_net"):
            return network.quantile_net(batch).mean(dim=1)
        if hasattr(network, "q_net"):
            return network.q_net(batch)
        if has_action_critic(network):
            return self._ask_critic(batch)
        if not self._is_plain_actor_critic:
            return network.get_distribution(batch).distribution.probs
        return self._actor_outputs(batch).softmax(dim=1)

    def _actor_outputs(self, batch: Any) -> torch.Tensor:
        """Its own steps, without the distribution, which it would keep and which refuses NaN."""
        network = self.network
        features = network.extract_features(batch)
        actor_features = features if network.share_features_extractor else features[0]
        return network.action_net(network.mlp_extractor.forward_actor(actor_features))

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


def _as_memory(states: Any) -> np.ndarray:
    stacked = np.stack(states).transpose(2, 0, 1, 3)
    return stacked.reshape(len(stacked), -1)


def _channels_first(images: Any, space: spaces.Space[Any]) -> Any:
    """Stable-Baselines3 moves an image's colours to the front, where an environment has them last."""
    shape: Any = np.shape(images)[1:] if is_image_space(space) else ()
    if len(shape) == 3 and shape != space.shape and (shape[2], *shape[:2]) == space.shape:
        return np.moveaxis(images, 3, 1)
    return images
