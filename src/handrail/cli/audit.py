"""`handrail audit`"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

from handrail.cli.options import FiguresFolder
from handrail.errors import HandrailError


def audit(
    paths: list[Path],
    /,
    *,
    probes: Path | None = None,
    env: str | None = None,
    report: Path | None = None,
    figures: FiguresFolder = None,
    json: bool = False,
    fail_on: Literal["warning", "critical"] | None = None,
) -> int:
    """Check finished or running training for unlearning and divergence.

    Parameters
    ----------
    paths
        Run folders, folders of runs, or single checkpoints: ours or Stable-Baselines3's.
    probes
        States in which the choice of action matters: an .npy array, a scenario TOML file, or paper.
    env
        A Gymnasium id, or module:factory, in which to find probe states by playing, or to stage scenarios.
    report
        Write an HTML report to this file.
    json
        Print JSON instead of text.
    fail_on
        Exit with code 1 on a finding this severe or worse.
    """
    from handrail.auditing import audit_paths
    from handrail.cli.terminal import print_audit, to_json
    from handrail.findings import rank

    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        audits = audit_paths(paths, probes, env)
    if report or figures:
        from handrail.report.contents import audit_report

        document = audit_report(audits)
        if report:
            document.write(report)
        if figures:
            document.export_figures(figures)

    if json:
        print(to_json({"runs": [each.to_json() for each in audits]}))
    else:
        for each in audits:
            print_audit(each)
        print(f"Report: {report}" if report else "Add --report FILE.html for figures.")

    if fail_on is None:
        return 0
    if not any(each.assessment.checked for each in audits):
        raise HandrailError("nothing could be checked, so --fail-on cannot pass: see what was not checked, and why")
    return int(any(rank(finding.severity) >= rank(fail_on) for each in audits for finding in each.findings))
