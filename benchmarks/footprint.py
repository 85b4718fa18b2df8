"""Wall time and the largest process's memory, for whole commands. Needs Linux or macOS."""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def measure(*arguments: str, repeats: int = 1) -> None:
    seconds, peak = [], 0
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            first_run = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
            process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=first_run, **quiet)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, f"{arguments} failed"
            seconds.append(time.perf_counter() - began)
            peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    print(f"{' '.join(arguments):<76}{statistics.median(seconds):>8.2f} s{peak / 1e6:>7.0f} MB", flush=True)


if __name__ == "__main__":
    measure("-c", "import gymnasium", repeats=9)  # The peer: registering our worlds needs it.
    measure("-m", "handrail", "--help", repeats=9)
    measure("-m", "handrail", "train", "--world", "cliff-maze", "--out", "run")
    measure("-m", "handrail", "study", "cliff-maze")
