"""The statistics that Handrail itself adds to a record, and when it takes a value to have blown up."""

UPDATES = "handrail/updates"
WEIGHT_CHANGE = "handrail/weight_change"
"""The distance of the weights from where they began, as a share of their size there."""
REUSED_OBSERVATIONS = "handrail/reused_observations"
NORMALISATION_LOST = "handrail/normalisation_lost"

HUGE, TIMES_THE_LARGEST = 1e6, 1e3
"""A value has blown up when it is beyond the first, and that many times any before it."""
