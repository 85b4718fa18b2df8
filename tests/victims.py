"""Jobs that the kill tests run in a process of their own, which a signal ends at a chosen moment."""

import os
import signal
import sys

import toys
from stable_baselines3 import PPO

import handrail
from handrail.cli import run
from handrail.control.guard import fitting
from handrail.sb3 import HandrailCallback

PLAY = ["--env", "toys:Road", "--workers", "1", "--episodes", "50"]


def small_ppo():
    return PPO("MlpPolicy", toys.Road(), n_steps=64, n_epochs=1, policy_kwargs={"net_arch": [8]}, seed=0)


def wrapper(out):
    with handrail.RecordRun(toys.Road(), out, resume=True) as env:
        for seed in range(100):
            env.reset(seed=seed)
            while not any(env.step(0)[2:4]):
                pass


def callback(out):
    small_ppo().learn(256, HandrailCallback(out))


def evaluate(out):
    assert run(["evaluate", "toys:straight", *PLAY, "--save-failures", f"{out}", "--report", f"{out}/report.html"]) == 0


def guard(out):
    fitting._UPDATES = 8  # Only what it writes matters here.
    run(["guard", "toys:straight", *PLAY, "--steps", "1000", "--history", "1", "--out", f"{out}"])


def repair(out):
    old = f"{out.parent}/old.zip"
    run(["repair", old, *PLAY, "--steps", "400", "--out", f"{out}/new.zip", "--report", f"{out}/report.html"])


def struck(job, out, count, change=0, delay=0):
    """Run a job, and count its changes to files in `out`. It dies `delay` seconds after it begins that `change`."""

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.remove", "os.mkdir")) and str(arguments[0]).startswith(str(out)):
            count.value += 1
            if count.value == change and delay:
                signal.setitimer(signal.ITIMER_REAL, delay)  # Unhandled, it is as sudden as SIGKILL.
            elif count.value == change:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    globals()[job](out)
