"""Logs and stores, as their real writers leave them."""

import gymnasium
import numpy as np
import pytest
from robots import Robots, runner_for
from torch.utils.tensorboard import SummaryWriter
from trainers.test_adapters import with_tianshou

import handrail

STEPS = np.arange(1, 61) * 1000
COLLAPSE = np.minimum(STEPS / 200, 100) * (STEPS < 50_000) + np.random.default_rng(0).normal(size=60)


def only_audit(folder):
    def files():  # W&B's service is still writing its own logs.
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"}

    before = files()
    [audit] = handrail.audit(folder).runs
    assert files() == before
    return audit


def assert_collapse(audit, source):
    assert (audit.run.source, [each.kind for each in audit.alarms]) == (source, ["regression"])
    assert audit.run.curve("reward")["value"].to_list() == pytest.approx(COLLAPSE, abs=1e-4)
    assert (audit.run.last_step, audit.run.hyperparameters["lr"]) == (60_000, 0.001)


def test_rsl_rl(tmp_path):
    runner_for(Robots(), tmp_path / "run").learn(40)
    audit = only_audit(tmp_path / "run")
    assert audit.run.source == "rsl_rl"
    assert {"regression", "instability", "frequent-failures"} <= set(audit.assessment.checked)


def test_tianshou(tmp_path):
    from tianshou.utils import TensorboardLogger

    with SummaryWriter(tmp_path / "run") as writer:
        with_tianshou(None, logger={"logger": TensorboardLogger(writer, training_interval=1)})
    run = only_audit(tmp_path / "run").run
    assert (run.source, len(run.curve("reward")), run.last_step) == ("tianshou", 8, 800)


def test_skrl(tmp_path):
    from skrl.agents.torch.base import ExperimentCfg
    from skrl.agents.torch.cem import CEM, CEM_CFG
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.memories.torch import RandomMemory
    from skrl.trainers.torch import SequentialTrainer
    from skrl.utils.model_instantiators.torch import categorical_model

    env = wrap_env(gymnasium.make("CartPole-v1"))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": "cpu"}
    layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [8], "activations": "relu"}]
    models = {"policy": categorical_model(**spaces, network=layers, output="ACTIONS")}
    config = CEM_CFG(rollouts=200, experiment=ExperimentCfg(directory=str(tmp_path / "run"), write_interval=50))
    agent = CEM(models=models, memory=RandomMemory(memory_size=200), cfg=config, **spaces)
    SequentialTrainer(cfg={"timesteps": 1500, "disable_progressbar": True}, env=env, agents=agent).train()
    agent.writer.flush()
    audit = only_audit(tmp_path / "run")
    assert audit.run.source == "skrl" and "regression" in audit.assessment.checked
    assert audit.run.curve("reward").equals(audit.run.curve("length"))


def test_rl_games(tmp_path):
    from rl_games.common import env_configurations, vecenv
    from rl_games.torch_runner import Runner

    class Poles:
        def __init__(self, name, copies, **_):
            self.envs = gymnasium.make_vec("CartPole-v1", copies, "sync", {"autoreset_mode": "SameStep"})

        def step(self, actions):
            observations, rewards, terminated, truncated, _ = self.envs.step(actions)
            return observations, rewards, terminated | truncated, {}

        def reset(self):
            return self.envs.reset(seed=0)[0]

        def get_env_info(self):
            return {
                "observation_space": self.envs.single_observation_space,
                "action_space": self.envs.single_action_space,
            }

        def __getattr__(self, name):
            return lambda *arguments: None

    vecenv.register("POLES", Poles)
    env_configurations.register("poles", {"vecenv_type": "POLES"})
    network = {"name": "actor_critic", "separate": False, "space": {"discrete": None}}
    network["mlp"] = {"units": [8], "activation": "relu", "initializer": {"name": "default"}}
    config = {
        "name": "poles",
        "env_name": "poles",
        "train_dir": str(tmp_path / "run"),
        "device": "cpu",
        "reward_shaper": {},
    }
    config |= {"num_actors": 4, "horizon_length": 32, "minibatch_size": 128, "mini_epochs": 1, "max_epochs": 22}
    config |= {"learning_rate": 1e-3, "gamma": 0.99, "tau": 0.9, "e_clip": 0.2, "entropy_coef": 0, "critic_coef": 1}
    config |= {"grad_norm": 1, "clip_value": True, "normalize_advantage": True, "normalize_input": False}
    config |= {"lr_schedule": None, "print_stats": False, "torch_compile": False}
    runner = Runner()
    runner.load(
        {
            "params": {
                "algo": {"name": "a2c_discrete"},
                "model": {"name": "discrete_a2c"},
                "network": network,
                "config": config,
            }
        }
    )
    agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
    agent.train()
    agent.writer.close()
    audit = only_audit(tmp_path / "run")
    assert audit.run.source == "rl_games" and {"regression", "bad-updates"} <= set(audit.assessment.checked)


def test_torchrl(tmp_path):
    from torchrl.record import CSVLogger

    logger = CSVLogger("run", str(tmp_path / "logs"))
    logger.log_hparams({"lr": 0.001})
    for step, reward in zip(STEPS, COLLAPSE, strict=True):
        logger.log_scalar("train/reward", reward, step)
        logger.log_scalar("train/loss_critic", 1, step)
    assert_collapse(only_audit(tmp_path / "logs"), "torchrl")


@pytest.mark.parametrize("address", ["sqlite:///{}/mlflow.db", "file://{}/mlruns"])
def test_mlflow(tmp_path, monkeypatch, address):
    import mlflow

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow.set_tracking_uri(address.format(tmp_path))
    mlflow.set_experiment("walk")
    with mlflow.start_run(run_name="first") as run:
        mlflow.log_param("lr", 0.001)
        for step, reward in zip(STEPS.tolist(), COLLAPSE, strict=True):
            mlflow.log_metric("train/episode_return", reward, step)
        assert_collapse(audit := only_audit(tmp_path), "mlflow")
        handrail.Audit([audit]).log_to(mlflow)
    assert audit.run.name.endswith("first")
    assert "Reward fell" in mlflow.get_run(run.info.run_id).data.tags["handrail.regression"]


def test_sacred(tmp_path):
    from sacred import SETTINGS, Experiment
    from sacred.observers import FileStorageObserver

    SETTINGS.CAPTURE_MODE = "no"
    experiment = Experiment("walk", interactive=True, save_git_info=False)
    experiment.observers.append(FileStorageObserver(tmp_path / "sacred"))
    experiment.add_config(lr=0.001)

    @experiment.main
    def main(_run):
        for step, reward in zip(STEPS.tolist(), COLLAPSE, strict=True):
            _run.log_scalar("return", reward, step)

    experiment.run()
    assert_collapse(only_audit(tmp_path / "sacred"), "sacred")


def test_offline_wandb(tmp_path, monkeypatch):
    import wandb

    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CONFIG_DIR": tmp_path,
        "CACHE_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    (tmp_path / "logs").mkdir()
    with wandb.init(dir=tmp_path / "logs", name="brave-fox", config={"lr": 0.001}) as run:
        for step, reward in zip(STEPS.tolist(), COLLAPSE, strict=True):
            run.log({"global_step": step, "episode_reward": reward, "padding": "x" * 2000})  # It crosses blocks.
    assert_collapse(audit := only_audit(tmp_path / "logs"), "W&B")
    assert audit.run.name.endswith("brave-fox")
    with wandb.init(dir=tmp_path) as run:
        handrail.Audit([audit]).log_to(run)
        assert "Reward fell" in run.summary["handrail/regression"]

    [file] = (tmp_path / "logs").glob("wandb/offline-*/*.wandb")
    file.write_bytes(file.read_bytes()[:70_000])
    cut = handrail.load_run(file)
    assert 10 < len(cut.curve("reward")) < 60 and "cut short" in cut.notes[0]
