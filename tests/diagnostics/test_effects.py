import numpy as np
import pytest

from handrail import load_run
from handrail.diagnostics.audit import audit_run
from handrail.diagnostics.effects import effects_of
from handrail.io.runs import Header, RunWriter
from handrail.io.runs.history import abandon_after
from handrail.io.runs.journal import Answer, Change, append_entry
from handrail.ui.dashboard.chart import live_figure
from handrail.ui.report.series import PALETTE


def add(record, first, last, collisions):
    steps = np.arange(first + 10, last + 1, 10)
    ones = np.ones(len(steps), int)
    record.add_episodes(
        {"step": steps, "reward": ones, "length": 10 * ones, "goals": ones, "collisions": collisions * ones}
    )


def note(record, step, *changes, **more):
    append_entry(record.folder, Answer(step=step, orders="", by="a test", changes=changes, **more))


def summary(folder):
    return [
        {when: (each.start, each.end, each.measures["gc_ratio"].estimate) for when, each in effect.windows.items()}
        for effect in effects_of(load_run(folder))
    ]


def test_the_twin_is_compared_over_the_steps_that_both_have_reached(tmp_path):
    with RunWriter(tmp_path, Header(source="gymnasium")) as record:
        add(record, 0, 10_000, collisions=3)
        note(record, 10_000, Change(what="twin", new="twins/1"))
        note(record, 10_000, Change(what="epsilon", old=0, new=1))
        add(record, 10_000, 15_000, collisions=1)
        note(record, 12_000, Change(what="state", old="training", new="paused"))
        add(record, 15_000, 20_000, collisions=0)
    with RunWriter(tmp_path / "twins/1", Header(source="gymnasium")) as control_run:
        add(control_run, 0, 15_000, collisions=4)
    assert summary(tmp_path) == [
        {"before": (9000, 10_000, 0.25), "after": (14_000, 15_000, 0.5), "twin": (14_000, 15_000, pytest.approx(0.2))}
    ]


def test_before_a_rollback_means_the_history_that_it_abandoned(tmp_path):
    with RunWriter(tmp_path, Header(source="gymnasium")) as record:
        add(record, 0, 5000, collisions=0)
        note(record, 6000, Change(what="epsilon", old=0, new=1))
        add(record, 5000, 10_000, collisions=3)
        abandon_after(tmp_path, 5000)
        note(record, 10_000, Change(what="step", old=10_000, new=5000), abandoned="abandoned/1")
        add(record, 5000, 5500, collisions=1)
    assert summary(tmp_path) == [{"before": (9000, 10_000, 0.25), "after": (5000, 5500, 0.5)}]


def test_only_a_twin_that_has_had_no_change_is_called_untouched(tmp_path):
    with RunWriter(tmp_path, Header(source="gymnasium")) as record:
        add(record, 0, 9000, collisions=0)
        for number, step in ((1, 3000), (2, 6000)):
            note(record, step, Change(what="twin", new=f"twins/{number}"), Change(what="epsilon", old=0, new=number))
            with RunWriter(tmp_path / f"twins/{number}", Header(source="gymnasium")) as control_run:
                add(control_run, 0, 9000, collisions=number)
    effects = effects_of(run := load_run(tmp_path))
    assert [each.control_run_name for each in effects] == ["control run", "control run forked at step 6,000"]
    figure = live_figure(audit_run(run), effects, (0, 9000))
    scale = figure.spec()["concat"][0]["layer"][0]["encoding"]["color"]["scale"]
    assert scale["range"][scale["domain"].index("this run")] == PALETTE[0]  # As in the panels that show it alone.
    drawn = figure.table
    means = drawn.filter(series="control run")["mean"].drop_nulls().round(1)
    assert set(means) == {1, 0.5}  # Its reward, goals and collisions, and its GC ratio. The second twin has 2 and 0.3.
