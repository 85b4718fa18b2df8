"""Send findings to the experiment tracker that a run already uses: TensorBoard, W&B or MLflow."""

import html
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from handrail.core.errors import HandrailError

Send = Callable[[str, str, str, int], None]
"""It takes a finding's kind, severity, text and step."""

_MLFLOW_TAG_LENGTH = 5000


def sender_for(tracker: Any) -> Send | None:
    """None if it is no tracker. The run is fixed now, since MLflow's active run belongs to one thread."""
    name = getattr(tracker, "__name__", None) or type(tracker).__module__.partition(".")[0]
    if hasattr(tracker, "add_text"):
        return lambda kind, severity, text, step: _to_tensorboard(tracker, kind, text, step)
    if name == "wandb":
        if (run := getattr(tracker, "run", tracker) if hasattr(tracker, "init") else tracker) is None:
            raise HandrailError("W&B has no run to tell: call wandb.init first")
        return lambda kind, severity, text, step: _to_wandb(run, kind, severity, text)
    if name == "mlflow":
        if (run := tracker.active_run() if hasattr(tracker, "active_run") else tracker) is None:
            raise HandrailError("MLflow has no run to tell: call mlflow.start_run first")
        client = import_module("mlflow").MlflowClient()
        return lambda kind, severity, text, step: client.set_tag(
            run.info.run_id, "handrail." + re.sub(r"[^\w-]", "_", kind), text[:_MLFLOW_TAG_LENGTH]
        )
    return None


def _to_tensorboard(writer: Any, kind: str, text: str, step: int) -> None:
    # It renders Markdown, and a run's name must stay text.
    writer.add_text(f"handrail/{kind}", f"<pre>{html.escape(text)}</pre>", step)
    writer.flush()


def _to_wandb(run: Any, kind: str, severity: str, text: str) -> None:
    run.summary[f"handrail/{kind}"] = text  # Not `log`, which would move the run's own step.
    if severity in ("warning", "critical"):
        run.alert(title=f"Handrail: {kind}"[:64], text=text, level="ERROR" if severity == "critical" else "WARN")
