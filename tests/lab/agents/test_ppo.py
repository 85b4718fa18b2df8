import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
import torch
from builders import TINY_MAZE, training_files
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from handrail import HandrailError, load_policy, load_run
from handrail.control.shaping.settings import Intervention
from handrail.io.policies.actor import Actor, describe_actor
from handrail.lab.agents.ppo import networks
from handrail.lab.agents.ppo.agent import PPO, Hyperparameters, _shuffles, ppo_loss
from handrail.lab.agents.ppo.curiosity import errors
from handrail.lab.agents.ppo.rollout import advantages, roll_out
from handrail.lab.agents.settings import PPOSettings
from handrail.lab.training import loop
from handrail.lab.training.config import resolve_config
from handrail.lab.worlds.shaped import intervened
from handrail.lab.worlds.world import Outcome, World

KEY = jax.random.PRNGKey(0)
SMALL = {"name": "ppo", "hidden": [16], "buffer_size": 256, "time_horizon": 16, "batch_size": 64, "sequence_length": 8}
CURIOUS = {"strength": 0.1, "encoder": [8], "hidden": 8}


class Recall(World):
    """A cue of -1 or 1, two blank steps, then +1 for naming it."""

    action_names = ("minus", "plus")
    observation_shape, step_seconds = (2,), 1
    draw = value_range = None

    def position(self, state):
        return jnp.zeros(2)

    def reset(self, key):
        return jax.random.bernoulli(key), jnp.int32(0)

    def step(self, state, action, key):
        is_last = state[1] == 3
        is_right = is_last & (action == state[0])
        return (state[0], state[1] + 1), Outcome(jnp.float32(is_right), is_last, False, is_right, False)

    def observe(self, state):
        return jnp.array([(2 * state[0] - 1) * (state[1] == 0), state[1] / 3], jnp.float32)


def test_advantages_stop_at_an_episodes_end_and_at_the_horizon():
    rewards, values, after = jnp.float32([[1, 2, 3], [1, 1, 1], [1, 0, 4]])
    # The errors are 0.5, 1 and 4. Only the first step has a later one in its episode: 0.5 + 0.5 * 0.8 * 1.
    assert advantages(rewards, values, after, jnp.array([False, True, False]), 0.5, 0.8).tolist() == pytest.approx(
        [0.9, 1, 4]
    )


@pytest.fixture(scope="module")
def tower():
    return networks.initial_tower(KEY, (3, 5), memory=8, outputs=2)


def test_the_lstm_is_pytorchs_and_the_checkpoint_repeats_it(tower):
    observations = jax.random.normal(KEY, (6, 2, 3))
    outputs, memories = networks.unroll(tower, observations, jnp.zeros((2, 8)), jnp.zeros((6, 2), bool))
    (weight, bias), recurrent = tower.lstm
    reference = torch.nn.LSTM(5, 4)
    for parameter, value in zip(reference.parameters(), (weight.T, recurrent.T, bias, 0 * bias), strict=True):
        parameter.data = torch.tensor(np.array(value))
    expected, _ = reference(torch.tensor(np.array(networks.swish_layers(tower.body, observations))))
    np.testing.assert_allclose(memories[..., :4], expected.detach(), atol=1e-5)

    saved = Actor(*jax.tree.map(np.asarray, describe_actor(*tower, (3,))[:1]), {"observation_shape": (3,)})
    memory = saved.blank_memory(2)
    for observation, logits in zip(observations, outputs, strict=True):
        _, probabilities, memory = saved.choose(observation, memory, None, None)
        np.testing.assert_allclose(probabilities, jax.nn.softmax(logits), atol=1e-5)


def test_the_fast_lstm_gradient_equals_the_plain_one(tower, monkeypatch):
    inputs = jax.random.normal(KEY, (6, 2, 3)), jax.random.normal(KEY, (2, 8)), jax.random.bernoulli(KEY, 0.3, (6, 2))

    def gradient():
        return jax.grad(lambda tower: (networks.unroll(tower, *inputs)[0] ** 2).sum())(tower)

    fast = gradient()
    monkeypatch.setattr(networks, "_recur", networks.scan_memory)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), fast, gradient())


@pytest.mark.parametrize(("memory", "score"), [(16, 1), (0, 0.5)])
@pytest.mark.slow
def test_only_memory_solves_a_task_that_needs_it(memory, score):
    agent = PPO(Recall(), PPOSettings(**SMALL, memory=memory, learning_rate=0.01))
    state = agent.initial_state(0)
    for update in range(40):
        state, last = agent.advance(state, update / 40)
    assert last.totals.reward[last.ended].mean() == pytest.approx(score, abs=0.15)
    assert (last.totals.length[last.ended] == 4).all()
    scheduled = [last.statistics[f"Policy/{name}"] for name in ("Learning Rate", "Epsilon", "Beta")]
    assert scheduled == pytest.approx([0.01 / 40, 0.1 + 0.1 / 40, 1e-5 + 0.00999 / 40], rel=1e-4)


@pytest.mark.parametrize("combine", ["separate", "summed"])
def test_curiosity_has_its_own_head_or_joins_the_reward(combine):
    curiosity = {**CURIOUS, "combine": combine, "discount": 0.5}
    agent = PPO(Recall(), PPOSettings(**SMALL, memory=8, gae_lambda=0, discount=0.9, curiosity=curiosity))
    state = agent.initial_state(0)
    *_, steps = roll_out(agent.world, state.weights.actor, state.worlds, state.actor_memory, KEY, 16)
    batch, values, _ = agent.value(state.weights.critic, steps, jnp.full((16, 16), 0.25), state.critic_memory)
    won = steps.outcome.reward[3]  # The fourth step ends every copy's first episode.
    if combine == "summed":
        np.testing.assert_allclose(batch.returns[2:4, :, 0], [0.25 + 0.9 * values[3, :, 0], 0.25 + won], atol=1e-5)
    else:
        # Curiosity goes on past the end, from a state whose value is trained: never from the terminal one.
        np.testing.assert_allclose(batch.returns[3].T, [won, 0.25 + 0.5 * values[3, :, 1]], atol=1e-5)

    # Before any learning the ratio is 1, so standardised advantages leave no policy loss.
    loss, parts = ppo_loss(state.weights, batch, Hyperparameters(0, 0.2, 0.01, 0))
    forward, inverse = map(jnp.mean, errors(state.weights.curiosity, steps.observation, steps.action, steps.reached))
    expected = 0.5 * ((values - batch.returns) ** 2).mean() - 0.01 * steps.entropy.mean() + 2 * forward + 8 * inverse
    assert (loss, parts["Losses/Policy Loss"]) == (pytest.approx(float(expected), rel=1e-4), pytest.approx(0, abs=1e-5))


class Bumpy(Recall):
    """Every `plus` is also a collision."""

    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(collision=action)


def test_a_cost_critic_counts_collisions_and_the_penalty_weighs_its_advantage():
    world = intervened(Bumpy(), Intervention(budget=0.1, budget_start=3))
    agent = PPO(world, PPOSettings(**SMALL, gae_lambda=1, discount=0.5, cost_critic=True))
    state = agent.initial_state(0)
    *_, steps = roll_out(world, state.weights.actor, state.worlds, state.actor_memory, KEY, 4)
    batch, values, _ = agent.value(state.weights.critic, steps, jnp.zeros((4, 16)), state.critic_memory)
    expected = [0.5**3 * steps.outcome.goal[3], 0.5 ** np.arange(4) @ steps.action]
    np.testing.assert_allclose(batch.returns[0].T, expected, atol=1e-5)
    weighed = (batch.returns - values) @ np.array([1, -3])
    np.testing.assert_allclose(batch.advantage, (weighed - weighed.mean()) / weighed.std(), atol=1e-4)


@pytest.mark.parametrize("count", [1, 5, 32])
def test_each_epoch_has_every_sequence_once_in_a_fair_order(count):
    orders = np.array(_shuffles(KEY, 2000, count))
    assert (np.sort(orders) == np.arange(count)).all()
    np.testing.assert_allclose(orders.mean(axis=0), (count - 1) / 2, atol=count / 40)


@pytest.mark.slow
def test_a_run_learns_logs_everywhere_and_resumes_bit_for_bit(tmp_path, monkeypatch):
    agent = {**SMALL, "memory": 8, "curiosity": CURIOUS, "summary_every": 1024, "learning_rate": 0.003}
    config = resolve_config(
        {"world": {**TINY_MAZE, "cliffs": [[2, 3, 2, 3]]}, "agent": agent, "steps": 20_480, "checkpoint_every": 300}
    )
    loop.train(config, tmp_path / "whole")
    run = load_run(tmp_path / "whole")
    assert run.episodes["goals"].tail(100).mean() > 0.9
    assert set(run.episodes["reward"]) <= {-1, 0, 10}
    assert (run.episodes["curiosity_reward"][0], run.episodes["curiosity_reward"][-1] > 0) == (0, True)
    assert load_policy(tmp_path / "whole").memory_size == 8

    events = EventAccumulator(str(tmp_path / "whole" / "tensorboard")).Reload()
    wide = pl.read_csv(tmp_path / "whole" / "statistics.csv")
    for tag in (
        *("Environment/Cumulative Reward", "Environment/Reward Deviation", "Environment/Episode Length"),
        *("Policy/Entropy", "Policy/Extrinsic Value Estimate", "Policy/Curiosity Reward", "Policy/Learning Rate"),
        *("Losses/Value Loss", "Losses/Policy Loss", "Losses/Curiosity Forward Loss", "Losses/Curiosity Inverse Loss"),
    ):
        values = run.scalars.filter(tag=tag)["value"].to_list()
        assert len(values) == 20
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(values) == wide[tag].to_list()

    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SNAPSHOT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        loop.train(config, tmp_path / "resumed", on_progress=interrupt)
    loop.train(config, tmp_path / "resumed", resume=True)
    assert training_files(tmp_path / "resumed") == training_files(tmp_path / "whole")
    assert len(EventAccumulator(str(tmp_path / "resumed" / "tensorboard")).Reload().Scalars("Policy/Entropy")) == 20


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"agent": {"batch_size": 100}}, r"buffer_size \(1024\) must be a multiple of batch_size \(100\)"),
        ({"agent": {"curiosity": {"strenght": 1}}}, "nearest valid key is 'agent.curiosity.strength'"),
        ({"agent": "pop"}, "the nearest is 'ppo'"),
        ({"exploration": "adaptive"}, "PPO has none"),
    ],
)
def test_bad_settings_are_refused(table, message):
    with pytest.raises(HandrailError, match=message):
        resolve_config({"world": "hallway"}, table)
