"""Twins: copies of a run that train on untouched, each in its own process, to show what an intervention did."""

import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from handrail.errors import HandrailError
from handrail.runs.header import read_header, write_header
from handrail.runs.history import ABANDONED_FOLDER
from handrail.runs.live import LOCK_FILE, has_writer, live_folder

FOLDER = "twins"


class Twins:
    def __init__(self, record: Path) -> None:
        self._record, self._processes = record, list[subprocess.Popen[bytes]]()
        for twin in self._folders():
            with suppress(HandrailError):
                if read_header(twin).status != "finished" and not has_writer(twin):
                    self._start(twin)

    def fork(self) -> Path:
        """From the record's snapshot. The twin has no rules."""
        twin = self._record / FOLDER / str(len(self._folders()) + 1)
        partial, header = live_folder(self._record) / FOLDER, read_header(self._record)
        left_out = shutil.ignore_patterns(FOLDER, ABANDONED_FOLDER, LOCK_FILE, partial.parent.name)
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(self._record, partial, ignore=left_out)
        write_header(partial, header.model_copy(update={"config": header.config | {"rules": {}}}))
        twin.parent.mkdir(exist_ok=True)
        self._start(partial.rename(twin))
        return twin

    def wait(self) -> None:
        for process in self._processes:
            process.wait()

    def stop(self) -> None:
        """A record survives this, and resuming the run resumes its twins."""
        for process in self._processes:
            process.kill()
        self.wait()

    def _folders(self) -> list[Path]:
        return list(self._record.glob(f"{FOLDER}/*/"))

    def _start(self, twin: Path) -> None:
        command = [sys.executable, "-P", "-m", "handrail.training", str(twin.absolute())]
        self._processes.append(subprocess.Popen(command))
