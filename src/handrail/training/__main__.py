"""A twin's process: resume the record that the command line names."""

import sys
from contextlib import suppress
from pathlib import Path

from handrail.runs import read_header
from handrail.training.config import TrainConfig
from handrail.training.loop import train

with suppress(KeyboardInterrupt):  # The run that it was forked from has heard that too, and says so.
    twin = Path(sys.argv[1])
    train(TrainConfig.from_table(read_header(twin).config), twin, resume=True)
