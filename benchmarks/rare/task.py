from collections.abc import Callable
from typing import Any, NamedTuple


class Task(NamedTuple):
    policy: Any
    env: Callable[[], Any]
    failure: Any
    true_rate: Callable[[], float]
    steps: int | None = None
