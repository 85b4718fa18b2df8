import runpy
from pathlib import Path

import pytest

PRINTS = {
    "own_loop_torch.py": "own-torch: ",
    "own_loop_jax.py": "own-jax: No sign of",
    "sb3_highway.py": "handrail/criticality",
    "try_a_scenario.py": "left: safe\nidle: crash\nright: crash\nfaster: crash\nslower: safe\n",
    "record_gymnasium.py": "shape: (10, 4)",
    "whole_life.py": "7. Try the gate again, on new seeds.\nrepaired-3.zip: Fail.",  # So short a life is not enough.
}

ARGUMENTS = {"own_loop_torch.py": ["3000"], "own_loop_jax.py": ["20"], "whole_life.py": ["0.04"]}


@pytest.mark.parametrize("script", sorted(Path(__file__).parents[1].glob("examples/*.py")), ids=lambda path: path.name)
@pytest.mark.slow
def test_the_example_runs(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, *ARGUMENTS.get(script.name, ())])
    runpy.run_path(str(script), run_name="__main__")
    assert PRINTS[script.name] in capsys.readouterr().out
