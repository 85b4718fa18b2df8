"""Recordings and commands are killed as they write. They have nine tenths of `--kills`."""

import multiprocessing
import random
from itertools import count

import pytest
from builders import files_in
from victims import small_ppo, struck

import handrail
from handrail.io.cases import read_case

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="it needs POSIX signals"),
]
REPORTS = [f"handrail.ui.report.{name}" for name in ("evaluation", "guard", "repair")]
PRELOADED = ["pytest", "torch._dynamo", "altair", "onnx", "handrail.cli", "handrail.sb3", "stable_baselines3", *REPORTS]


def start(job, out, change=0, delay=0):
    """Returns whether it was killed, and how many changes it began."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    changes = context.RawValue("i")
    process = context.Process(target=struck, args=(job, out, changes, change, delay))
    process.start()
    process.join()
    assert process.exitcode <= 0
    return process.exitcode < 0, changes.value


def killed_runs(job, folder, kills):
    """Runs the job whole in `folder / "whole"`, and then yields what is left of that many killed ones."""
    rng, (_, changes) = random.Random(job), start(job, folder / "whole")
    for attempt in count():
        out, delay = folder / f"struck-{attempt}", rng.choice([0, 10 ** rng.uniform(-4.5, -1)])
        if start(job, out, rng.randint(1, changes), delay)[0]:
            yield out
            if not (kills := kills - 1):
                return


def episodes_of(out):
    return handrail.load_run(out).episodes.select("step", "reward", "length").rows()


@pytest.mark.parametrize(("job", "share"), [("wrapper", 0.5), ("callback", 0.1)])
def test_a_killed_recording_keeps_its_episodes_and_the_wrapper_adds_to_them(tmp_path, kills, job, share):
    for out in killed_runs(job, tmp_path, kills(share)):
        whole, kept = episodes_of(tmp_path / "whole"), []
        if (out / "handrail.json").exists():
            kept = episodes_of(out)
            assert kept == whole[: len(kept)]
            assert handrail.load_run(out).status != "running"
            assert handrail.load_run(out).status != "finished" or kept == whole
        if job == "wrapper":
            start(job, out)
            again = episodes_of(out)
            assert (again[: len(kept)], [row[1:] for row in again[len(kept) :]]) == (kept, [row[1:] for row in whole])


def contents(out):
    """What each finished file holds, as far as two runs agree on it."""
    readers = {
        ".json": read_case,
        ".html": lambda path: path.read_text().rstrip().endswith("</html>") or pytest.fail(f"{path} is cut short"),
        ".zip": lambda path: handrail.load_policy(path).action_probabilities([[0.5, 0.5]]).tolist(),
    }
    whole = [name for name in files_in(out) if not name.endswith(".partial")]
    return {name: readers.get((out / name).suffix, lambda path: path.read_bytes())(out / name) for name in whole}


@pytest.mark.parametrize("job", ["evaluate", "guard", "repair"])
def test_a_killed_command_leaves_only_whole_files_and_can_be_run_again(tmp_path, kills, job):
    small_ppo().save(tmp_path / "old.zip")
    for out in killed_runs(job, tmp_path, kills(0.1)):
        whole, left = contents(tmp_path / "whole"), contents(out)
        assert len(whole) > 1
        assert left == {name: whole[name] for name in left}
        if "new.zip" not in left:  # A repair replaces nothing.
            start(job, out)
            assert contents(out) == whole


def test_a_killed_guard_neither_blocks_the_next_nor_keeps_an_old_ones_files(tmp_path):
    (out := tmp_path / "guard").mkdir()
    (out / "guard.safetensors.partial").write_bytes(b"cut")
    start("guard", out)
    assert sorted(files_in(out)) == ["guard.onnx", "guard.safetensors", "report.html"]
    assert start("guard", out, change=5)[0]  # Two removals, the folder, the partial file, and its renaming.
    assert sorted(files_in(out)) == ["guard.safetensors", "guard.safetensors.partial"]
