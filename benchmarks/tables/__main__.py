"""Write the manual's tables from the stored results: python benchmarks/tables [--check]

Every stored study is first judged again from its seeds, by today's rules. A page asks for a table with the lines
`<!-- table: NAME -->` and `<!-- /table -->`.
"""

import json
import os
import re
import sys
from pathlib import Path

import failures
import guards
import interventions
import papers
import validation
from stored import RESULTS, ROOT, Table, judged_again, load

BLOCK = re.compile(r"(<!-- table: ([\w-]+) -->\n).*?(<!-- /table -->)", re.DOTALL)


def as_markdown(table: Table, page: Path) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    sources = []
    for name in table.sources:
        link = Path(os.path.relpath(RESULTS / f"{name}.json", page.parent)).as_posix()
        command = f": `{load(name)['command']}`" if len(table.sources) == 1 else ""
        sources.append(f"[{name}.json]({link}), at commit {load(name)['commit']}{command}")
    rows = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    return f"\n{rows}\nFrom {'; '.join(sources)}.\n\n"


def with_tables(page: Path) -> str:
    def fill(block: re.Match) -> str:
        name = block[2].replace("-", "_")
        tables = vars(failures) | vars(guards) | vars(validation) | vars(papers) | vars(interventions)
        return block[1] + as_markdown(tables[name](), page) + block[3]

    return BLOCK.sub(fill, page.read_text("utf-8"))


def rounded(text: str) -> object:
    """The last digits differ between machines."""
    return json.loads(text, parse_float=lambda number: f"{float(number):.6g}")


if __name__ == "__main__":
    stale = {}
    for path in RESULTS.glob("*.json"):
        text = json.dumps(judged_again(path.stem), indent=1, ensure_ascii=False) + "\n"
        if rounded(text) != rounded(path.read_text("utf-8")):
            stale[path] = text
    for page in (ROOT / "docs").rglob("*.md"):
        if (text := with_tables(page)) != page.read_text("utf-8"):
            stale[page] = text
    if "--check" in sys.argv:
        sys.exit(f"Run python benchmarks/tables, for {', '.join(map(str, stale))}" if stale else None)
    for path, text in stale.items():
        path.write_text(text, "utf-8")
