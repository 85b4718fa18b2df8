"""`handrail.audit`: the audit in Python."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl
import pydantic_core

from handrail.core.errors import HandrailError
from handrail.core.finding import rank
from handrail.core.plugins import load_plugin
from handrail.diagnostics import frames
from handrail.diagnostics.audit import audit_subjects
from handrail.diagnostics.comparison import group_runs, unreadable
from handrail.diagnostics.detectors.registry import choose_detectors
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.sweep import rank_groups
from handrail.diagnostics.trackers import sender_for
from handrail.io.policies.loading import Loader

_NAMED_DOUBTS = 5


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of `audit`. A notebook shows it with its figures.

    Attributes:
        runs: One result for each run, with its `verdict`, `findings`, `recommendation` and the `run` itself.

    Example:
        >>> result = handrail.audit("runs/cartpole")
        >>> result.runs[0].run.name
        'cartpole'
        >>> result.write_report("audit.html")
    """

    runs: list[RunAudit]

    def to_json(self) -> dict[str, Any]:
        """What `handrail audit --json` prints."""
        groups = group_runs(self.runs)
        whole = {
            "runs": [each.to_json() for each in self.runs],
            "groups": [group.to_json() for group in groups],
            "rankings": [ranking.to_json() for ranking in rank_groups(groups)],
            "unreadable": unreadable(self.runs),
        }
        return pydantic_core.from_json(pydantic_core.to_json(whole, inf_nan_mode="null"))

    def runs_frame(self) -> pl.DataFrame:
        """A row for each run: its group, verdict, final means, checkpoint to keep, and the settings that differ."""
        return frames.runs_frame(group_runs(self.runs))

    def groups_frame(self) -> pl.DataFrame:
        """A row for each group of seeds, the best of each task first."""
        return frames.groups_frame(group_runs(self.runs))

    def findings_frame(self) -> pl.DataFrame:
        """A row for each finding."""
        return frames.findings_frame(self.runs)

    def figures(self) -> dict[str, Any]:
        """The report's figures by name, as Altair charts."""
        return {figure.name: figure.chart() for figure in self._report().figures}

    def log_to(self, tracker: Any) -> None:
        """Send the verdicts and findings to a TensorBoard `SummaryWriter`, a W&B run or an MLflow run."""
        if (send := sender_for(tracker)) is None:
            raise HandrailError(f"a tracker is a SummaryWriter, a W&B run or an MLflow run, not {tracker!r:.60}")
        for each in self.runs:
            prefix = f"{each.run.name}/" * (len(self.runs) > 1)
            send(f"{prefix}verdict", "info", each.verdict, each.run.last_step)
            for finding in each.findings:
                text = f"{finding.severity.upper()}: {finding.message} {finding.next_step}"
                send(prefix + finding.kind, finding.severity, text, finding.step or each.run.last_step)

    def fails(self, severity: Literal["warning", "critical"] = "warning") -> bool:
        """Whether any finding is this severe or worse.

        Where there is none, but a run is unreadable, has no verdict or was cut short, it raises rather than pass.
        """
        if severity not in ("warning", "critical"):
            raise HandrailError(f"a gate fails on 'warning' or 'critical', not {severity!r}")
        if any(rank(finding.severity) >= rank(severity) for each in self.runs for finding in each.findings):
            return True
        doubts = [f"{each.run.name}: {each.bad_end}" for each in self.runs if each.bad_end]
        doubts += [
            f"nothing could be checked in {each.run.name}" for each in self.runs if not each.assessment.has_verdict
        ]
        if doubts := doubts + unreadable(self.runs):
            more = f"; and {len(doubts) - _NAMED_DOUBTS:,} more" if len(doubts) > _NAMED_DOUBTS else ""
            raise HandrailError(f"the gate cannot pass: {'; '.join(doubts[:_NAMED_DOUBTS])}{more}")
        return False

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, which works offline."""
        self._report().write(Path(path))

    def export_figures(self, folder: str | os.PathLike[str]) -> None:
        """Write each figure as SVG, PNG and PDF, with its data as CSV."""
        self._report().export_figures(Path(folder))

    def __repr__(self) -> str:
        decisions = [ranking.decision for ranking in rank_groups(group_runs(self.runs))]
        return "\n".join([*decisions, *(f"{each.run.name}: {each.verdict}" for each in self.runs)])

    def _repr_html_(self) -> str:
        return self._report().notebook_html()

    def _report(self) -> Any:
        return load_plugin("audit report")(self.runs)


def audit(
    *subjects: Any,
    probes: Any = None,
    env: str | None = None,
    columns: Mapping[str, str] | None = None,
    activation: str = "relu",
    trust_pickle: bool = False,
    detectors: Sequence[Callable[..., Any]] = (),
    mute: Sequence[str] = (),
    max_failure_rate: float | None = None,
) -> Audit:
    """Judge training runs from their logs and checkpoints: what went wrong, and which checkpoint to keep.

    Args:
        *subjects: Paths, `Run`s, functions from a batch of observations to Q-values, dicts of such functions by
            training step, or lists of these.
        probes: The states to measure criticality on: an array of observations, an .npy file, a scenario file,
            `"paper"` or `"hundred"`.
        env: A Gymnasium id or `module:factory`, in which to find probe states and try the last checkpoint.
        columns: The column or tag of `step`, `reward`, `length`, `success` or `failure`, where it is not recognised.
        activation: What lies between the layers of a plain PyTorch state dict.
        trust_pickle: Run the code in custom Stable-Baselines3 policies and `VecNormalize` files.
        detectors: Your own. Each takes a `Run`, and returns None, a message, a `Finding` or a list of them.
        mute: Kinds of finding not to look for.
        max_failure_rate: The share of episodes that a settled agent may end in a crash. By default, a tenth.

    Returns:
        An `Audit`, with a verdict for each run.

    Example:
        >>> result = handrail.audit("runs/cartpole")
        >>> result.fails("critical")
        False
    """
    if not (max_failure_rate is None or (isinstance(max_failure_rate, int | float) and 0 <= max_failure_rate <= 1)):
        raise HandrailError(f"the most failures to accept is a share from 0 to 1, not {max_failure_rate!r}")
    flat = [each for subject in subjects for each in _as_list(subject)]
    chosen = choose_detectors(_as_list(detectors or ()), _as_list(mute or ()))
    loader = Loader(activation, trust_pickle)
    return Audit(audit_subjects(flat, probes, env, columns or {}, loader, chosen, max_failure_rate))


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]
