import logging
import shutil
from contextlib import closing
from urllib.parse import urlencode

import numpy as np
import pytest
from dashboards import Client, episodes, write_run
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import handrail
from handrail import HandrailError
from handrail.control.supervision.alerts import Alerts
from handrail.io.runs import Header, RunWriter, Task
from handrail.io.runs.journal import Answer, Change, append_entry
from handrail.ui.dashboard.board import Board
from handrail.ui.dashboard.hosting import Where
from handrail.ui.dashboard.playing import Place
from handrail.ui.dashboard.server import serving


@pytest.fixture
def heard():
    return []


@pytest.fixture
def client(tmp_path, heard):
    write_run(tmp_path / "watched/calm", np.zeros(200, int))
    write_run(tmp_path / "watched/wild", np.full(200, 5))
    with serving(tmp_path / "watched", Where(port=0), None, Alerts(heard.append)) as address:
        yield Client(address)


def test_every_route_needs_the_token_our_name_and_our_origin(client):
    commands = {"run": "calm", "orders": "pause"}
    reads = dict.fromkeys(["/", "/vega.js", "/view", "/clip", "/failure"])
    for path, body in (reads | {"/interventions": commands, "/evaluations": {"run": "calm", "step": 1}}).items():
        for wrong in (
            {"Authorization": ""},
            {"Authorization": f"Bearer {client.token[:-1]}é"},
            {"Host": f"example.test:{client.port}"},
            {"Host": "127.0.0.1.example.test"},
            {"Origin": "http://example.test"},
            {"Origin": f"http://127.0.0.1:{client.port + 1}"},
            {"Origin": "null"},
        ):
            assert client.request(path, body, **wrong)[0] == 403, (path, wrong)
    assert client.request(f"/?token={client.token}", Authorization="")[0] == 200
    assert client.request("/view", Host="localhost:9999", Origin="http://localhost:9999")[0] == 200  # A tunnel.


def test_bad_requests_are_refused_with_the_reason(client):
    assert client.request("/interventions", {"run": "calm", "orders": "pause"}) == (
        409,
        "Refused: there is no live run to take it: this one has finished.",
    )
    assert "nearest is 'pause'" in client.request("/interventions", {"run": "calm", "orders": "paws"})[1]
    assert client.request("/interventions", {"run": "calm"})[0] == 400
    assert client.request("/interventions", {"run": "calm", "orders": "pause", "why": "x" * 30_000})[0] == 413
    assert client.request("/view?run=calm&from=-1")[0] == 400


def test_nothing_outside_the_folder_is_served(client, tmp_path):
    watched, secret = tmp_path / "watched", tmp_path / "secret"
    write_run(secret, np.full(200, 777))
    (watched / "linked").symlink_to(secret)
    (watched / "table.csv").symlink_to(secret / "episodes.csv")
    write_run(tmp_path / "hollow", np.zeros(200, int))
    (tmp_path / "hollow/episodes.csv").unlink()
    (tmp_path / "hollow/episodes.csv").symlink_to(secret / "episodes.csv")
    (tmp_path / "hollow").rename(watched / "hollow")
    fork = Answer(step=1000, orders="twin", by="someone", changes=[Change(what="twin", new="../../secret")])
    append_entry(watched / "calm", fork)

    overview = client.view(lambda text: "outside the watched folder" in text)["html"]
    assert "777" not in overview and "linked" not in overview and "run:table" not in overview
    assert "Control run" not in client.view(lambda text: "Did it help" in text, run="calm")["html"]
    for name in ("../secret", str(secret), "linked"):
        assert client.request(f"/view?{urlencode({'run': name})}")[0] == 404
        assert client.request("/interventions", {"run": name, "orders": "stop"})[0] == 404
    assert client.request("/../secret/episodes.csv")[0] == 404


def test_a_record_cannot_name_a_module_to_run(client, tmp_path):
    write_run(tmp_path / "watched/sly", np.zeros(200, int), task=Task(environment="this:s"))
    assert "start handrail dashboard with --env" in client.view(lambda text: "The agent now" in text, run="sly")["html"]


def test_runs_in_trouble_come_first_and_old_trouble_is_not_news(client, heard):
    view = client.view(lambda text: "still to be checked" not in text)
    assert view["title"] == "(1) watched"
    assert view["html"].index("Recklessness. Collisions dominate") < view["html"].index("run:calm")
    assert not heard


def test_another_tools_growing_log_is_followed_and_its_findings_told(client, tmp_path, heard):
    (folder := tmp_path / "watched/results/PushBlock").mkdir(parents=True)
    events = RecordWriter((folder / "events.out.tfevents.1.host").open("wb"))

    def log(steps, loss):
        for step in steps:
            values = {"Environment/Cumulative Reward": 4.0, "Losses/Value Loss": loss}
            summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
            events.write(Event(wall_time=step, step=step, summary=summary).SerializeToString())
        events.flush()

    log(range(1000, 31_000, 1000), 0.1)
    view = client.view(lambda text: "at step 30,000" in text, run="results/PushBlock")
    assert "Growing log" not in view["html"] and {row["mean"] for row in view["chart"]["rows"]} == {4}
    log([31_000], float("nan"))
    view = client.view(lambda text: heard and "this run shows divergence" in text, run="results/PushBlock")
    assert "Growing log" in view["html"]
    assert [(notice["run"], notice["kind"]) for notice in heard] == [("results/PushBlock", "divergence")]
    assert (
        "not a Handrail record" in client.request("/interventions", {"run": "results/PushBlock", "orders": "stop"})[1]
    )


def test_a_log_that_was_just_copied_is_judged_as_finished(client, tmp_path):
    rows = "".join(f"-1,{10 if at % 10 else 20},{at},{at % 10 > 0}\n" for at in range(500))
    (tmp_path / "monitor.csv").write_text("#{}\nr,l,t,crashed\n" + rows)
    (tmp_path / "watched/copied").mkdir()
    (tmp_path / "monitor.csv").rename(tmp_path / "watched/copied/monitor.csv")
    html = client.view(lambda text: "at step" in text, run="copied")["html"]
    assert "this run shows recklessness" in html and "Growing log" not in html


def test_a_taken_port_a_weak_token_and_a_missing_folder_are_named(client, tmp_path, refusal, monkeypatch):
    assert "choose another with --port" in refusal("watch", tmp_path, "--port", client.port)
    assert "does not exist" in refusal("watch", tmp_path / "missing", "--port", 0)
    monkeypatch.setenv("HANDRAIL_TOKEN", "1234")
    with pytest.raises(HandrailError, match="at least 16"), serving(tmp_path, Where(port=0)):
        pass


def test_a_finding_does_not_hide_how_a_run_ended(client, tmp_path):
    header = Header(source="gymnasium")
    with pytest.raises(MemoryError), RunWriter(tmp_path / "watched/broken", header) as record:
        record.add_episodes(episodes(np.full(200, 5)))
        raise MemoryError("the buffer is too large")
    for query in ({}, {"run": "broken"}):
        html = client.view(lambda text: "the buffer is too large" in text, **query)["html"]
        assert "It ended with an error: MemoryError" in html and "ecklessness" in html


def test_collisions_that_could_not_be_judged_do_not_look_healthy(client, tmp_path):
    with RunWriter(tmp_path / "watched/bumpy", Header(source="gymnasium")) as record:
        record.add_episodes(episodes(np.ones(30, int)))
    html = client.view(lambda text: "at step 300" in text, run="bumpy")["html"]
    assert "verdict clear" not in html and "No warning" not in html


def test_a_later_start_lists_last_times_verdicts_unless_the_files_have_changed(tmp_path, monkeypatch):
    write_run(tmp_path / "wild", np.full(200, 5))
    write_run(tmp_path / "changes", np.full(200, 5))
    with serving(tmp_path, Where(port=0)) as address:
        assert Client(address).view(lambda text: "still to be checked" not in text)["title"].startswith("(2)")
    shutil.rmtree(tmp_path / "changes")
    write_run(tmp_path / "changes", np.zeros(300, int))
    monkeypatch.setattr(Board, "_start_reading", lambda board: None)  # So that the first moment lasts.
    with serving(tmp_path, Where(port=0)) as address:
        view = Client(address).view(bool)
    assert view["title"].startswith("(1)") and "1 still to be checked. 1 unchanged since last time" in view["html"]


def test_serving_leaves_the_programs_own_logging_alone(tmp_path):
    with closing(logging.FileHandler(tmp_path / "own.log", "w")) as handler, serving(tmp_path, Where(port=0)):
        handler.emit(logging.makeLogRecord({"msg": "still open"}))
    assert (tmp_path / "own.log").read_text() == "still open\n"


def test_the_dashboard_takes_the_columns_that_its_pages_advise(tmp_path):
    (tmp_path / "log.csv").write_text("step,bananas,apples\n" + "".join(f"{at},{at},0\n" for at in range(1, 100)))
    with handrail.dashboard(tmp_path, port=0, columns={"reward": "bananas"}) as shown:
        html = Client(shown.url).view(lambda text: "log" in text and "still" not in text)["html"]
    assert 'data-label="Reward" data-sort="97' in html


def test_a_given_environment_replaces_only_the_same_one_or_none(tmp_path):
    for name, environment in {"named": "Acrobot-v1", "same": "CartPole-v1", "nameless": None}.items():
        write_run(tmp_path / name, np.zeros(5, int), task=Task(environment=environment))
    given = "gymnasium.envs.classic_control:CartPole-v1"
    chosen = {each.name: Place.of(handrail.load_run(each), given).chosen() for each in tmp_path.iterdir()}
    assert chosen == {"named": "Acrobot-v1", "same": given, "nameless": given}
