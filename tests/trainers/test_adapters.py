"""Each adapter, by really training with its library."""

import os
import random
from contextlib import nullcontext

import gymnasium
import numpy as np
import pytest
import torch
from robots import Robots, runner_for

import handrail
from handrail.io.runs.live import Request, post_request


def seeded():
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)


def fell(observation, reward, terminated, truncated, info):
    return terminated


def flat(module):
    return torch.cat([weight.detach().ravel() for weight in module.parameters()])


def recording(trainer, out, commands=None, **options):
    recorder = handrail.record(trainer, out, failure=fell, **options) if out else nullcontext()
    if commands:
        attend, calls = recorder.attend, iter(range(1000))

        def steered():
            if text := commands.get(next(calls)):
                post_request(out, Request(orders=text, by="a test"))
            return attend()

        recorder.attend = steered
    return recorder


def with_rsl_rl(out, commands=None):
    runner = runner_for(Robots())
    recording(runner, out, commands)
    runner.learn(8)
    return flat(runner.alg.actor), runner.alg.optimizer


def with_torchrl(out, commands=None):
    from torchrl.collectors import Collector
    from torchrl.envs import GymEnv, SerialEnv
    from torchrl.modules import MLP, QValueActor
    from torchrl.objectives import DQNLoss, SoftUpdate

    seeded()
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1"))
    env.set_seed(0)
    policy = QValueActor(MLP(4, 2, num_cells=[16]), in_keys=["observation"], spec=env.action_spec)
    loss = DQNLoss(policy, action_space="one_hot")
    optimizer, target = torch.optim.Adam(loss.parameters(), 1e-3), SoftUpdate(loss, tau=0.1)
    collector = Collector(env, policy, frames_per_batch=100, total_frames=800)
    recording(collector, out, commands, optimizer=optimizer)
    for batch in collector:
        optimizer.zero_grad()
        loss(batch.reshape(-1))["loss"].backward()
        optimizer.step()
        target.step()
    return flat(policy), optimizer


def with_tianshou(out, commands=None, logger=None):
    import tianshou as ts
    from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.trainer import OffPolicyTrainerParams
    from tianshou.utils.net.common import Net

    seeded()
    envs = ts.env.DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * 2)
    envs.seed(0)
    network = Net(state_shape=4, action_shape=2, hidden_sizes=[16])
    policy = DiscreteQLearningPolicy(model=network, action_space=envs.action_space[0], eps_training=0.2)
    algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), target_update_freq=10)
    collector = ts.data.Collector(algorithm, envs, ts.data.VectorReplayBuffer(2000, 2), exploration_noise=True)
    settings = {"max_epochs": 1, "epoch_num_steps": 800, "collection_step_num_env_steps": 100, "batch_size": 32}
    settings |= {"update_step_num_gradient_steps_per_sample": 0.05, "show_progress": False}
    with recording(collector, out, commands, model=algorithm):
        algorithm.run_training(OffPolicyTrainerParams(training_collector=collector, **settings, **logger or {}))
    return flat(network), algorithm._optimizers[0]._optim


def with_rllib(out, commands=None):
    from ray.rllib.algorithms.ppo import PPOConfig

    seeded()
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=int(bool(commands))).debugging(seed=0)
    config.training(lr=1e-3, train_batch_size_per_learner=100, minibatch_size=100, num_epochs=1)
    with recording(config, out, commands):
        algorithm = config.build_algo()
        try:
            for _ in range(8):
                algorithm.train()
            learner = algorithm.learner_group._learner
            return flat(learner.module["default_policy"]), learner.get_optimizer()
        finally:
            algorithm.stop()


@pytest.fixture(scope="module", autouse=True)
def local_ray(tmp_path_factory):
    import ray
    from builders import local_ray

    with pytest.MonkeyPatch.context() as patch:
        for name, value in local_ray(tmp_path_factory.mktemp("home")).items() - os.environ.items():
            patch.setenv(name, value)
        ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        yield
        ray.shutdown()


TRAINERS = [with_rsl_rl, with_torchrl, with_tianshou, with_rllib]
pytestmark = pytest.mark.filterwarnings("ignore:.*no goal signal")


@pytest.mark.parametrize("train", TRAINERS)
def test_recording_changes_no_weight(tmp_path, train, recwarn):
    assert torch.equal(train(None)[0], train(tmp_path / "run")[0])
    assert not [each for each in recwarn if "stopped recording" in str(each.message)]
    [audit] = handrail.audit(tmp_path / "run").runs
    episodes = audit.run.episodes
    assert (audit.run.status, audit.assessment.has_verdict) == ("finished", True)
    assert audit.run.checkpoints and audit.run.hyperparameters["learning_rate"] == 1e-3
    assert (episodes["collisions"] == (episodes["ending"] == "terminated")).all()
    assert 0.7 * audit.run.checkpoints[-1].step < episodes["length"].sum() <= audit.run.checkpoints[-1].step
    assert train is with_rsl_rl or (episodes["reward"] == episodes["length"]).all()


@pytest.mark.parametrize("train", TRAINERS)
def test_a_rollback_and_a_new_rate_reach_the_trainer(tmp_path, train):
    weights, optimizer = train(tmp_path / "run", {4: "rollback 0, learning-rate 0"})
    run = handrail.load_run(tmp_path / "run")
    assert (tmp_path / "run/abandoned").is_dir()
    if train is with_rsl_rl:  # Its adaptive schedule goes on from the new rate.
        assert optimizer.param_groups[0]["lr"] < 1e-3
    else:
        assert optimizer.param_groups[0]["lr"] == 0
        assert run.statistic("handrail/weight_change")["value"][-1] == 0 and weights.isfinite().all()


@pytest.mark.parametrize("train", TRAINERS[:3])
def test_stop(tmp_path, train):
    with pytest.raises(KeyboardInterrupt) if train is with_tianshou else nullcontext():
        train(tmp_path / "run", {2: "stop"})
    assert handrail.load_run(tmp_path / "run").status == "interrupted"


def test_rsl_rl_episodes_are_the_simulators_own_over_several_calls(tmp_path):
    runner = runner_for(env := Robots())
    handrail.record(runner, tmp_path / "run", failure=fell)
    for _ in range(6):
        runner.learn(1)
    run = handrail.load_run(tmp_path / "run")
    assert run.episodes["reward"].to_list() == pytest.approx(torch.cat(env.finished).tolist(), abs=1e-4)
    assert {"Loss/value", "Episode_Reward/upright"} <= set(run.scalars["tag"])


@pytest.mark.parametrize("command", ["stop", "rollback"])
def test_a_nan_in_one_of_many_robots_never_reaches_rsl_rls_weights(tmp_path, command):
    runner = runner_for(Robots(nan_at=29))
    handrail.record(runner, tmp_path / "run", failure=fell, rules={"divergence": command})
    runner.learn(8)
    assert flat(runner.alg.actor).isfinite().all()
    assert "observation['policy'][1] was NaN" in handrail.load_run(tmp_path / "run").journal[0].message
