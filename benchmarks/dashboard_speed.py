"""The dashboard in Chromium, on 100 runs, one of them a million episodes long. Auditing them is the yardstick."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from audit_episodes import write_record
from footprint import measure
from playwright.sync_api import sync_playwright
from results import store

from handrail.io.runs import Header, RunWriter

ROUNDS, UPDATES = 3, 7
JUDGED = "#summary:not(:has-text('to be checked'))"


def seconds_until(page, selector, began):
    page.wait_for_selector(selector)
    return time.perf_counter() - began


@contextmanager
def opened(browser, folder):
    command, page = [sys.executable, "-m", "handrail", "dashboard", folder, "--port", "0"], browser.new_page()
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        page.goto(address := next(line.strip() for line in server.stdout if line.startswith("http")))
        yield page, address, began
        page.close()
        server.send_signal(signal.SIGINT)


def visit(browser, folder):
    """Yields what was waited for, and for how long. A start counts from the command."""
    with opened(browser, folder) as (page, _, began):
        yield "the list of runs, on a first start", seconds_until(page, "#runs", began)
        yield "every verdict, on a first start", seconds_until(page, JUDGED, began)
    with opened(browser, folder) as (page, address, began):
        yield "every verdict, on a later start", seconds_until(page, JUDGED, began)
        began = time.perf_counter()
        page.get_by_role("link", name="longest").click()
        yield "the longest run, read and drawn straight after that", seconds_until(page, ".chart svg", began)

        with RunWriter(live := Path(folder, "live"), Header(source="gymnasium")) as record:
            page.goto(f"{address}#run=live")
            for update in range(UPDATES + 1):
                step, began = 111_111 * (update + 1), time.perf_counter()
                record.add_episodes({"step": [step], "reward": [1.0], "length": [9], "phase": ["training"]})
                delay = seconds_until(page, f"#top:has-text('{step:,}')", began)
                if update:
                    yield "a new episode on a run's page", delay
                time.sleep(0.37 * update)  # Out of step with the polling.
    shutil.rmtree(live)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_record(Path(folder, "longest"), 1_000_000)
        for number in range(99):
            write_record(Path(folder, f"run-{number}"), 2000)
        yardstick = measure("-m", "handrail", "audit", folder)
        browser, waits = playwright.chromium.launch(executable_path=shutil.which("chromium")), defaultdict(list)
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
                for what, seconds in visit(browser, folder):
                    waits[what].append(seconds)
    for what, times in waits.items():
        print(f"{what:<44}{statistics.median(times):>6.2f} s ({min(times):.2f} to {max(times):.2f})")
    store("speed/dashboard", {"audit": yardstick, "seconds": waits})
