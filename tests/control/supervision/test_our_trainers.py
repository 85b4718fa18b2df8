import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest
from builders import TINY_MAZE, TINY_PPO, TINY_RUN, as_flags, history, steered, tiny_config

from handrail import HandrailError, load_run
from handrail.control.supervision import supervisor
from handrail.control.supervision.alerts import Alerts
from handrail.io.runs.journal import Alarm, applied
from handrail.lab.training.config import resolve_config
from handrail.lab.training.loop import train

CURIOUS = {"strength": 1, "encoder": [8], "hidden": 8}


@pytest.fixture(autouse=True)
def prompt_supervisor(monkeypatch):
    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0)


def test_dqn_obeys_and_the_journal_alone_reproduces_the_run(tmp_path, handrail_cli):
    config, out = tiny_config(steps=4000), tmp_path / "run"
    commands = [(0.2, "epsilon 0.5, penalty 2"), (0.3, "curiosity 1"), (0.6, "rollback 300, learning-rate x0.5")]
    run = steered(config, out, commands)
    first, refused, back = run.journal
    assert (first.by, first.why, first.changed("intervention").new) == ("a test", "to see", {"penalty": 2})
    assert first.changed("epsilon").old < 0.9 and first.changed("epsilon").new == 0.5
    assert "DQN has no curiosity" in refused.refusal
    assert (back.changed("learning-rate").old, back.changed("learning-rate").new) == (0.001, 0.0005)

    # It went back to before the first orders, and they still hold.
    target = back.changed("step").new
    assert target <= 300 < first.step
    after = run.episodes.filter(pl.col("step") > target)
    assert set(after["epsilon"]) == {0.5}
    assert after["collisions"].sum() > 0
    assert (after["shaped_reward"] == after["reward"] - 2 * after["collisions"]).all()
    assert run.episodes["length"].cum_sum().equals(run.episodes["step"], check_names=False)
    abandoned = pl.read_csv(out / back.abandoned / "episodes.csv")["step"]
    assert target < abandoned.min() < abandoned.max() == back.step

    assert handrail_cli("train", "--replay", out, "--out", tmp_path / "again")[0] == 0
    assert history(tmp_path / "again") == history(out)

    with pytest.raises(KeyboardInterrupt):
        steered(config, tmp_path / "broken", [*commands, (0.1, "twin 1"), (0.9, None)])
    train(config, tmp_path / "broken", resume=True)
    assert history(tmp_path / "broken") == history(out)


@pytest.mark.slow
def test_ppo_obeys_and_its_twin_is_the_run_that_would_have_been(tmp_path):
    config = resolve_config({"world": TINY_MAZE, "agent": {**TINY_PPO, "curiosity": CURIOUS}, "steps": 5120})
    run = steered(config, tmp_path / "run", [(0.5, "twin, curiosity 0, learning-rate 0.01, method 1")])
    (answer,) = run.journal
    assert answer.changed("learning-rate").old == pytest.approx(3e-4 * (1 - answer.step / 5120))
    assert run.statistic("Policy/Learning Rate").filter(pl.col("step") > answer.step)["value"][0] == pytest.approx(0.01)
    late = run.episodes.filter(pl.col("step") > answer.step + 30 * 16)
    assert set(late["curiosity_reward"]) == {0}
    assert (late["shaped_reward"] == late["reward"] - late["collisions"]).all()

    train(config, tmp_path / "untouched")
    assert history(run.path / answer.changed("twin").new) == history(tmp_path / "untouched")


def test_a_stopped_run_keeps_its_agent_and_resumes(tmp_path, refusal):
    config = tiny_config(steps=4000)
    run = steered(config, tmp_path, [(0.3, "stop")])
    assert (run.status, run.checkpoints[-1].step) == ("interrupted", run.journal[0].step)
    assert "this one was stopped" in refusal("intervene", tmp_path, "pause")
    train(config, tmp_path, resume=True)
    assert load_run(tmp_path).checkpoints[-1].step == 4000


def test_a_rule_rescues_a_run_that_diverges_and_a_webhook_hears_of_it(tmp_path, handrail_cli):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    settings = {**TINY_RUN, "rules": {"divergence": "roll back and learning rate x0.00001"}}
    flags = ["--world", "cliff-maze", "--steps", 3000, *as_flags(settings), "--set", "agent.learning_rate=100"]
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        code, printed, terminal = handrail_cli("train", *flags, "--out", tmp_path / "<b>", "--notify", url)
        server.shutdown()

    cause, alarm, answer = load_run(tmp_path / "<b>").journal[:3]
    assert cause.kind == "bad-updates"
    assert (alarm.kind, answer.by, answer.changed("step").new) == ("divergence", "the rule on divergence", 0)
    assert code == 0 and "CRITICAL divergence" in terminal and "CRITICAL divergence" not in printed
    assert [notice["type"] for notice in heard[:3]] == ["finding", "finding", "intervention"]
    assert heard[0]["run"] == "<b>" and heard[0]["text"].startswith("&lt;b&gt;")


def test_a_rule_that_does_not_help_gives_up_and_a_broken_listener_does_no_harm(tmp_path, capfd):
    config = tiny_config(steps=1500, agent={"learning_rate": 100}, rules={"divergence": "rollback"})
    train(config, tmp_path, alerts=Alerts(lambda notice: 1 / 0))
    run = load_run(tmp_path)
    assert (run.status, len(applied(run.journal))) == ("finished", 3)
    assert any("already acted 3 times" in str(entry) for entry in run.journal if not isinstance(entry, Alarm))
    assert "could not be delivered (division by zero)" in capfd.readouterr().err


def test_a_refused_rule_gives_way_to_a_more_general_one(tmp_path, capfd):
    rules = {"divergence": "curiosity 0", "critical": "stop"}
    train(tiny_config(steps=1500, agent={"learning_rate": 100}, rules=rules), tmp_path)
    *_, refused, stopped = load_run(tmp_path).journal
    assert refused.refusal and (stopped.by, stopped.changed("state").new) == ("the rule on critical", "stopped")
    assert "the rule on divergence cannot act" in capfd.readouterr().err


@pytest.mark.parametrize("commands", ["epsilon 5", "method 9", "budget 0", "penalty 1e39"])
def test_a_rule_that_no_run_could_follow_is_refused_at_once(commands):
    with pytest.raises(HandrailError, match="on warning"):
        tiny_config(steps=1, rules={"warning": commands})


def test_a_budgets_ceiling_can_be_lowered_in_mid_run(tmp_path):
    config = tiny_config(steps=6000, intervention={"budget": 0.01, "budget_start": 500})
    run = steered(config, tmp_path, [(0.3, "budget ceiling 1")])
    assert run.journal[0].changed("intervention").new == {"budget": 0.01, "budget_start": 500, "budget_ceiling": 1}
    assert run.episodes["budget_penalty"][0] == pytest.approx(500)
    assert run.episodes["budget_penalty"][-1] < 10


@pytest.mark.parametrize(("command", "is_kept"), [("budget ceiling 1e6", True), ("budget start 0.02", False)])
def test_a_changed_budget_keeps_its_penalty_unless_it_is_given_a_start(tmp_path, command, is_kept):
    config = tiny_config(steps=6000, intervention={"budget": 0.001, "budget_rate": 1})
    run = steered(config, tmp_path, [(0.5, command)])
    penalties = run.episodes.filter(run.episodes["step"] > run.journal[0].step)["budget_penalty"]
    assert (penalties[0] > 1) == is_kept


def test_a_rollback_just_after_a_stop_can_be_replayed(tmp_path, handrail_cli):
    config, out = tiny_config(steps=7000, checkpoint_every=10_000), tmp_path / "run"
    stopped_at = steered(config, out, [(0.2, "stop")]).journal[0].step
    steered(config, out, [(0.5, f"rollback {stopped_at}, epsilon 0.5")], resume=True)
    assert handrail_cli("train", "--replay", out, "--out", tmp_path / "again")[0] == 0
    assert history(tmp_path / "again")["episodes.csv"] == history(out)["episodes.csv"]


def test_a_listener_that_hangs_does_not_keep_the_run_from_ending(tmp_path):
    config, release = tiny_config(steps=1500, agent={"learning_rate": 100}), threading.Event()
    train(config, tmp_path, alerts=Alerts(lambda notice: release.wait()))
    release.set()
    assert [entry.kind for entry in load_run(tmp_path).journal][:2] == ["bad-updates", "divergence"]
