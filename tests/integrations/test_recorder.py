import argparse
import threading
from contextlib import closing

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch
from faulty import Line
from gymnasium.vector import SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

import handrail
from handrail.control.supervision import supervisor
from handrail.control.supervision.sending import send
from handrail.io.runs.live import Request, post_request

pytestmark = pytest.mark.filterwarnings("ignore:.*signal has been seen")
COLUMNS = "reward", "length", "goals", "collisions", "ending"


@pytest.fixture(autouse=True)
def prompt_supervisor(monkeypatch):
    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0)


def as_arrays(convert, tree):
    if isinstance(tree, dict):
        return {key: as_arrays(convert, value) for key, value in tree.items() if "final_obs" not in key}
    if np.asarray(tree).dtype == object:
        return tree if convert is np.asarray else convert(tree.astype(bool))
    return convert(np.asarray(tree, np.float32 if np.asarray(tree).dtype.kind == "f" else None))


@pytest.mark.parametrize("convert", [torch.as_tensor, jnp.asarray, np.asarray], ids=["torch", "jax", "numpy"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_batch_gives_the_episodes_that_the_wrapper_does(tmp_path, convert, mode):
    envs = SyncVectorEnv([lambda: gymnasium.wrappers.NormalizeReward(Line())] * 40, autoreset_mode=mode)
    envs = handrail.RecordRun(envs, tmp_path / "wrapper")
    envs.reset(seed=0)
    envs.action_space.seed(0)
    with closing(envs), handrail.Recorder(tmp_path / "batch", env=envs.env) as recorder:
        for step in range(70):
            result = envs.step(actions := envs.action_space.sample())
            recorder.step(*(as_arrays(convert, each) for each in (actions, *result)))
            assert step % 13 or recorder.attend()
    ours, theirs = (handrail.load_run(tmp_path / name) for name in ("batch", "wrapper"))
    assert ours.episodes.select(COLUMNS[1:]).equals(theirs.episodes.select(COLUMNS[1:]))
    assert ours.episodes["reward"].to_list() == pytest.approx(theirs.episodes["reward"].to_list(), abs=1e-5)
    assert ours.episodes["step"].is_sorted() and ours.last_step == pytest.approx(theirs.last_step, abs=40)
    assert set(ours.step_statistics["name"]) == set(theirs.step_statistics["name"])


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 99), st.lists(st.integers(1, 20), min_size=1, max_size=5))
def test_episodes_do_not_depend_on_how_steps_are_split_into_rollouts(tmp_path_factory, seed, sizes):
    rng, runs = np.random.default_rng(seed), []
    rewards, ends, crashed = rng.normal(size=(sum(sizes), 3)), *(rng.random((2, sum(sizes), 3)) < 0.3)
    for cuts in ([], np.cumsum(sizes)[:-1]):
        with handrail.Recorder(out := tmp_path_factory.mktemp("run")) as recorder:
            for paid, over, touching in zip(*(np.split(each, cuts) for each in (rewards, ends, crashed)), strict=True):
                recorder.rollout(None, None, paid, over, None, {"crashed": touching})
                recorder.attend()
        runs.append(handrail.load_run(out).episodes)
    assert runs[0].equals(runs[1]) and len(runs[0]) == ends.sum()


def test_a_step_never_waits_for_the_device(tmp_path):
    """A tensor on the meta device has no values, so any attempt to read one fails."""

    def batch(*shape, dtype=torch.float32):
        return torch.zeros(4096, *shape, dtype=dtype, device="meta")

    recorder, over = handrail.Recorder(tmp_path), batch(dtype=torch.bool)
    for _ in range(24):
        recorder.step(batch(12), {"policy": batch(48)}, batch(), over, over, {"crashed": over, "reward_x": batch()})
    assert handrail.load_run(tmp_path).status == "running"
    with pytest.warns(handrail.HandrailWarning, match="stopped recording"):
        assert recorder.attend()


def advance(recorder, steps=100):
    recorder.rollout(None, None, np.ones((steps // 10, 10)), np.ones((steps // 10, 10), bool))
    return recorder.attend()


def test_a_torch_model_is_retuned_rolled_back_and_stopped(tmp_path):
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer, options = torch.optim.Adam(model.parameters(), 0.01), argparse.Namespace(epsilon=0.5, seed=1)
    with handrail.Recorder(
        tmp_path, model=model, optimizer=optimizer, hyperparameters=options, checkpoint_every=100
    ) as recorder:
        for value in (1, 2, 3):
            model.weight.data.fill_(value)
            advance(recorder)
        post_request(tmp_path, Request(orders="rollback 200, learning-rate x0.5, epsilon 0.1", by="a test"))
        assert advance(recorder) and recorder.has_rolled_back
        assert (model.weight.item(), optimizer.param_groups[0]["lr"], recorder.hyperparameters["epsilon"]) == (
            2,
            0.005,
            0.1,
        )
        assert advance(recorder) and not recorder.has_rolled_back
        post_request(tmp_path, Request(orders="stop", by="a test"))
        assert not advance(recorder)
    run = handrail.load_run(tmp_path)
    assert (run.status, run.last_step, run.hyperparameters["epsilon"]) == ("interrupted", 400, 0.5)
    model.load_state_dict(safetensors.torch.load_file(run.checkpoints[0].path))
    assert model.weight.item() == 1


def test_a_tree_of_jax_arrays_is_handed_back_after_a_rollback(tmp_path):
    with handrail.Recorder(tmp_path, model={"w": jnp.zeros(2), "count": (jnp.int32(0),)}) as recorder:
        recorder.model = {"w": jnp.ones(2), "count": (jnp.int32(5),)}
        post_request(tmp_path, Request(orders="rollback 0", by="a test"))
        advance(recorder)
        assert (recorder.model["w"].tolist(), recorder.model["count"][0].dtype) == ([0, 0], jnp.int32)


def test_it_waits_while_paused_and_refuses_what_it_cannot_do(tmp_path):
    refusals = []

    def person():
        send(tmp_path, "pause", "", "a test", 30)
        for commands in ("rollback", "learning-rate 0.1"):
            with pytest.raises(handrail.HandrailError) as refusal:
                send(tmp_path, commands, "", "a test", 30)
            refusals.append(str(refusal.value))
        send(tmp_path, "stop", "", "a test", 30)

    with handrail.Recorder(tmp_path) as recorder:
        (thread := threading.Thread(target=person)).start()
        while recorder.attend() and thread.is_alive():
            pass
        thread.join()
    assert "give the Recorder its model" in refusals[0] and "no hyperparameter learning_rate" in refusals[1]


def test_a_nan_in_one_of_thousands_is_told_to_tensorboard_and_stops_the_run(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    observations, over = torch.zeros(4096, 48), torch.zeros(4096, dtype=torch.bool)
    with (
        SummaryWriter(tmp_path / "tb") as writer,
        handrail.Recorder(tmp_path / "run", rules={"divergence": "stop"}, notify=writer) as recorder,
    ):
        for step in range(8):
            observations[3000, 17] = torch.nan if step == 5 else 0
            recorder.step(None, observations, torch.ones(4096), over)
        assert not recorder.attend()
    [told] = EventAccumulator(str(tmp_path / "tb")).Reload().Tensors("handrail/bad-observations/text_summary")
    assert "observation[17] was NaN at step 24,576" in told.tensor_proto.string_val[0].decode()


def test_an_error_in_the_loop_is_kept_and_one_in_recording_is_not_raised(tmp_path):
    with pytest.raises(ZeroDivisionError), handrail.Recorder(tmp_path / "a"):
        _ = 1 / 0
    assert handrail.load_run(tmp_path / "a").status == "failed"
    recorder = handrail.Recorder(tmp_path / "b")
    with pytest.warns(handrail.HandrailWarning, match="Training goes on"):
        recorder.step(0, None, "much", False)
    assert recorder.attend()


def test_logged_statistics_reach_the_detectors(tmp_path):
    with handrail.Recorder(tmp_path, env=gymnasium.make("CartPole-v1"), hyperparameters={"lr": 0.1}) as recorder:
        for _ in range(5):
            advance(recorder)
            recorder.log({"approx_kl": torch.tensor([140.0, 146.0]), "note": "text is left out"})
    assert "KL divergence of 143" in handrail.audit(tmp_path).runs[0].alarms[0].message


STEPS = {
    "four values": lambda done: (0, [0.0], 1.0, done, {"lives": 1}),
    "a tensor of one reward": lambda done: (torch.zeros(1, 1), torch.zeros(1, 4), torch.ones(1), done, False),
    "lists": lambda done: (None, None, [1.0] * 64, [done] * 64, False),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_steps_as_people_pass_them_and_a_recorder_that_is_never_closed(tmp_path, step):
    recorder = handrail.Recorder(tmp_path)
    recorder.step(*step(False))
    recorder.reset()
    for count in range(1, 11):
        recorder.step(*step(count % 5 == 0))
    del recorder
    assert set(handrail.load_run(tmp_path).episodes.select("reward", "length").rows()) == {(5, 5)}


def test_a_loss_that_breaks_is_acted_on_at_once_and_rates_keep_their_ratio(tmp_path):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.Adam([{"params": [model.weight], "lr": 0.001}, {"params": [model.bias], "lr": 0.01}])
    with handrail.Recorder(tmp_path, model=model, optimizer=optimizer, rules={"divergence": "remedy"}) as recorder:
        for loss in (1.0, np.nan):
            advance(recorder)
            recorder.log({"losses": {"value_loss": [loss]}})
        advance(recorder)
        assert recorder.has_rolled_back
    assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.0005, 0.005])
