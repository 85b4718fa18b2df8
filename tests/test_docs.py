import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_interval_is_typed_by_hand(page):
    prose = re.sub(r"<!-- table: .*?<!-- /table -->|```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    assert not re.findall(r"[\d%] \[-?[\d.,]+, -?[\d.,]+\]", prose)


def test_tables_and_stored_claims_follow_from_the_stored_seeds():
    done = subprocess.run([sys.executable, ROOT / "benchmarks/tables", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_reference_follows_from_the_code():
    done = subprocess.run([sys.executable, ROOT / "docs/generate.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_reference_lists_only_flags_that_exist(handrail_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    _, *sections = (ROOT / "docs/reference/commands.md").read_text("utf-8").split("\n## handrail ")
    for section in sections:
        names = re.findall(r"^\| (`.+?`) \|", section, re.MULTILINE)
        listed = set(re.findall(r"--[\w-]+", " ".join(names)))
        assert listed <= set(re.findall(r"--[\w-]+", handrail_cli(section.split()[0], "--help")[1]))
    assert sections
