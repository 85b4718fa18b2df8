"""Rules for unattended runs: the orders to give on a kind of finding, or on any of a severity."""

from collections.abc import Mapping
from typing import Any

from handrail.errors import HandrailError, nearest
from handrail.findings import DETECTORS, Finding
from handrail.interventions.orders import as_text, parse_orders
from handrail.supervision.planning import check_values

TRIGGERS = (*(detector.kind for detector in DETECTORS), "critical", "warning")
MOST_FIRINGS = 3
"""For each rule, so that one which rolls back cannot keep a run going for ever."""


def check_rules(rules: Any) -> dict[str, str]:
    """The rules in their usual spelling."""
    if not isinstance(rules, Mapping):
        raise HandrailError('rules are a table of findings and orders, as in {"divergence": "rollback"}')
    checked = {}
    for typed, orders in rules.items():
        trigger = str(typed).strip().lower().replace("_", "-")
        if trigger not in TRIGGERS:
            raise HandrailError(f"there is no finding {typed!r}; the nearest is {nearest(trigger, TRIGGERS)!r}")
        try:
            text = ", ".join(map(str, orders)) if isinstance(orders, list | tuple) else str(orders)
            check_values(parsed := parse_orders(text))
            checked[trigger] = as_text(parsed)
        except HandrailError as error:
            raise HandrailError(f"on {trigger}, {error}") from None
    return checked


def triggers_for(finding: Finding, rules: Mapping[str, str]) -> list[str]:
    """The most particular first. One for warnings covers critical findings too."""
    return [trigger for trigger in dict.fromkeys((finding.kind, finding.severity, "warning")) if trigger in rules]
