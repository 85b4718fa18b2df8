import os
import subprocess
import sys
from contextlib import ExitStack
from subprocess import DEVNULL, PIPE

import pytest

TOKEN = "a-token-for-this-test"


@pytest.fixture
def start():
    with ExitStack() as processes:

        def start(*arguments, token=TOKEN):
            command, environment = [sys.executable, "-m", "handrail", *map(str, arguments)], {"HANDRAIL_TOKEN": token}
            process = subprocess.Popen(command, stdout=PIPE, stderr=DEVNULL, text=True, env=os.environ | environment)
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        yield start
