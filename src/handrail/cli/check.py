"""`handrail check`"""

import sys
from contextlib import redirect_stdout
from typing import Literal

from handrail.cli.options import Failure, Success


def check(
    env: str,
    /,
    *,
    success: Success = None,
    failure: Failure = None,
    seconds: float = 10,
    json: bool = False,
    fail_on: Literal["warning", "critical"] | None = None,
) -> int:
    """Test an environment, before any training, for the faults that spoil it.

    Parameters
    ----------
    env
        A Gymnasium id, or module:factory.
    seconds
        About the longest to play for. A slow environment may need more to be checked in full.
    json
        Print JSON instead of text.
    fail_on
        Exit with 1 on a finding this severe or worse, and with 2 if a part could not be checked.
    """
    from handrail.cli.terminal import indented, print_finding, print_verdict, to_json
    from handrail.diagnostics.checks import api

    with redirect_stdout(sys.stderr):  # An environment may print, and must not spoil the JSON.
        result = api.check(env, success=success, failure=failure, seconds=seconds)
    if json:
        print(to_json(result.to_json()))
    else:
        print_verdict(result.name, result.standing, result.verdict, result.facts)
        for finding in result.findings:
            print_finding(finding)
        for part, reason in result.not_checked.items():
            indented((f"Not checked, its {part}: ", "bold"), reason)
    return int(fail_on is not None and result.fails(fail_on))
