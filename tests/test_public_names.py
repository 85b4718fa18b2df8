"""Every public name has a docstring whose example runs, and costs only the imports that it needs."""

import doctest
import inspect
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import DQN

import handrail

ROOT = Path(__file__).parents[1]
PUBLIC = {
    getattr(module, name).__name__: getattr(module, name)
    for module in (handrail, handrail.sb3, handrail.extend)
    for name in module.__all__
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cartpole")
    model = DQN("MlpPolicy", "CartPole-v1", seed=0)
    model.learn(600, callback=handrail.sb3.HandrailCallback(folder))
    return folder


@pytest.mark.filterwarnings("ignore::handrail.HandrailWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_in_the_docstring_runs(name, recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(recorded, "runs/cartpole")
    names = {"handrail": handrail, "gymnasium": gymnasium, "np": np, "DQN": DQN}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert attempted and not failed


@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if inspect.isfunction(thing)])
def test_a_function_names_and_explains_every_argument(name):
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert f"{parameter.name}: " in PUBLIC[name].__doc__
    assert "Returns:" in PUBLIC[name].__doc__


def test_the_clearer_names_are_the_same_things(handrail_cli, tmp_path):
    assert (handrail.Watch, handrail.Intervene) == (handrail.RecordRun, handrail.ShapeReward)
    listed = handrail_cli("--help")[1]
    assert "dashboard" in listed and " watch " not in listed
    table = tmp_path / "episodes.csv"
    table.write_text("reward,won,bumps\n1,1,0\n0,0,2\n")
    run = handrail.load_run(table, columns={"success": "won", "failure": "bumps"})
    assert run.episodes.select("goals", "collisions").rows() == [(1, 0), (0, 2)]
    with pytest.raises(handrail.HandrailError, match="only once"):
        handrail.RecordRun(gymnasium.make("CartPole-v1"), tmp_path / "run", success="won", goal="won")


@pytest.mark.slow
def test_an_audit_report_of_a_table_loads_no_slow_library(tmp_path):
    (tmp_path / "episodes.csv").write_text("reward\n" + "1\n2\n" * 30)
    script = "import handrail, sys; handrail.audit('episodes.csv').write_report('a.html'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"handrail.lab", "jax", "scipy.stats", "tensorboard", "torch"} & set(done.stdout.split())


def test_the_slim_distribution_lacks_only_what_it_says():
    full, slim = (tomllib.loads((ROOT / each / "pyproject.toml").read_text())["project"] for each in (".", "slim"))
    assert set(slim["dependencies"]) - set(full["dependencies"]) == {"numpy>=1.26"}
    left_out = {each.partition(">")[0] for each in set(full["dependencies"]) - set(slim["dependencies"])}
    assert left_out == {"av", "equinox", "jax", "llvmlite", "numpy", "optax", "vl-convert-python"}
    assert slim["optional-dependencies"].items() < full["optional-dependencies"].items()
