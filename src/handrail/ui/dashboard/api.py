"""`handrail.dashboard`: the dashboard from Python, and inside a notebook."""

import html
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from handrail.ui.dashboard.hosting import Where
from handrail.ui.dashboard.server import serving

_OPEN: list[ExitStack] = []
"""Or a dashboard would end as soon as nothing referred to it."""


class Dashboard:
    """A dashboard that is being served. A notebook shows it in the cell's output.

    Attributes:
        url: The address to open, with its token.

    Example:
        >>> with handrail.dashboard("runs") as shown:
        ...     "?token=" in shown.url
        True
    """

    def __init__(self, url: str, cleanup: ExitStack) -> None:
        self.url, self._cleanup = url, cleanup

    def close(self) -> None:
        """Stop serving. Training goes on."""
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Dashboard at {self.url}"

    def _repr_html_(self) -> str:
        url, style = html.escape(self.url), "width: 100%; height: 800px; border: 0"
        link = f'<a href="{url}" target="_blank" rel="noreferrer">Open it in a tab.</a>'
        return f'<iframe title="Handrail dashboard" src="{url}" style="{style}"></iframe><p>{link}</p>'


def dashboard(
    folder: str | os.PathLike[str],
    *,
    port: int | None = None,
    public_url: str | None = None,
    env: str | None = None,
    columns: Mapping[str, str] | None = None,
    trust_pickle: bool = False,
) -> Dashboard:
    """Serve a live dashboard of every run under a folder, in the background, until it is closed or Python ends.

    Args:
        folder: Holds runs, live or finished, ours or another tool's.
        port: By default 8470, or any free one if that is taken.
        public_url: Where a proxy, such as JupyterHub's, shows it. `{port}` stands for the port.
        env: A Gymnasium id or `module:factory`, in which to play agents whose records name no other.
        columns: As for `load_run`.
        trust_pickle: As for `load_policy`.

    Returns:
        The `Dashboard`.

    Example:
        >>> handrail.dashboard("runs").close()
    """
    cleanup, where = ExitStack(), Where(port=port, public_url=public_url)
    server = serving(Path(folder).expanduser(), where, env, None, columns, trust_pickle, may_be_framed=True)
    shown = Dashboard(cleanup.enter_context(server), cleanup)
    _OPEN.append(cleanup)
    return shown
