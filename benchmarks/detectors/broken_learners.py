"""RLMutation's faults in a trainer's own code (Tambon et al., 2023), put into a Stable-Baselines3 model.

Each takes the model and a strength: the share of transitions that it touches, where that has a meaning.
"""

import numpy as np


def _on_add(model, change) -> None:
    """`change` takes and returns the observations, actions and rewards about to be stored."""
    is_on_policy = hasattr(model, "rollout_buffer")
    buffer = model.rollout_buffer if is_on_policy else model.replay_buffer
    add, places = buffer.add, (0, 1, 2) if is_on_policy else (0, 2, 3)

    def changed(*parts):
        parts = list(parts)
        for place, part in zip(places, change(*(np.array(parts[place]) for place in places)), strict=True):
            parts[place] = part
        add(*parts)

    buffer.add = changed


def mangled_transitions(model, share: float) -> None:
    """A state is stored with another transition's action and reward."""
    rng = np.random.default_rng(model.seed)

    def change(seen, actions, rewards):
        order = np.roll(np.arange(len(rewards)), int(rng.random() < share))
        return seen[order], actions, rewards[order[order]]

    _on_add(model, change)


def random_transitions(model, share: float) -> None:
    """A transition is stored with an earlier one's state and reward."""
    rng, past = np.random.default_rng(model.seed), []

    def change(seen, actions, rewards):
        past.append((seen, rewards))
        seen, rewards = past[rng.integers(len(past)) if rng.random() < share else -1]
        return seen, actions, rewards

    _on_add(model, change)


def repeated_transitions(model, share: float) -> None:
    """The state and reward stored are those stored last."""
    rng, last = np.random.default_rng(model.seed), []

    def change(seen, actions, rewards):
        if not last or rng.random() >= share:
            last[:] = seen, rewards
        return last[0], actions, last[1]

    _on_add(model, change)


def missing_terminal(model, _) -> None:
    """Values are bootstrapped across the ends of episodes."""
    is_on_policy = hasattr(model, "rollout_buffer")
    buffer = model.rollout_buffer if is_on_policy else model.replay_buffer
    add, place = buffer.add, 3 if is_on_policy else 4
    buffer.add = lambda *parts: add(*parts[:place], np.zeros_like(parts[place]), *parts[place + 1 :])


def returns_not_reversed(model, _) -> None:
    buffer = model.rollout_buffer
    compute = buffer.compute_returns_and_advantage

    def forwards(**arguments):
        compute(**arguments)
        buffer.advantages, buffer.returns = buffer.advantages[::-1].copy(), buffer.returns[::-1].copy()

    buffer.compute_returns_and_advantage = forwards


def wrong_loss(model, _) -> None:
    """The policy's loss has the wrong sign."""
    if hasattr(model, "rollout_buffer"):
        network = model.policy.mlp_extractor.policy_net, model.policy.action_net
    else:
        network = (getattr(model, "actor", None) or model.q_net,)
    for part in network:
        for weight in part.parameters():
            weight.register_hook(lambda gradient: -gradient)
