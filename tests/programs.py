"""What tests need from outside Python. Without it they skip, or fail when CI is set."""

import os
import shutil
from pathlib import Path

import pytest

_ALSO_IN = [Path(__file__).parents[1] / ".tools" / "bin", "/usr/sbin"]


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    path = os.pathsep.join(map(str, [*os.get_exec_path(), *_ALSO_IN]))
    return shutil.which(name, path=path) or unavailable(f"{name} is not on PATH")
