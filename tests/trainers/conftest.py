"""These need other trainers, in an environment of their own: .ci/trainers makes it."""

import os

import pytest

from handrail.control.supervision import supervisor

collect_ignore_glob = [] if os.environ.get("HANDRAIL_TRAINERS") else ["test_*.py"]


@pytest.fixture(autouse=True)
def prompt_supervisor(monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
