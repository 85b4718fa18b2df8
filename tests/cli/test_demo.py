import pytest
from builders import as_flags

import handrail


@pytest.mark.slow
def test_the_demonstration_trains_beside_a_dashboard_and_is_resumed(tmp_path, handrail_cli):
    small = as_flags({"world": "cliff-maze", "steps": 2048, "agent": {"name": "ppo", "hidden": [8]}})
    for _ in range(2):
        code, printed, _ = handrail_cli("demo", "--out", tmp_path, "--port", 0, *small)
        assert (code, printed.splitlines()[1].partition("#")[2]) == (0, "run=over-curious-0")
        run = handrail.load_run(tmp_path / "over-curious-0")
        assert (run.status, run.checkpoints[-1].step) == ("finished", 2048)
