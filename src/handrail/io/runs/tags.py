"""The statistics that Handrail itself adds to a record."""

UPDATES = "handrail/updates"
WEIGHT_CHANGE = "handrail/weight_change"
"""The distance of the weights from where they began, as a share of their size there."""
REUSED_OBSERVATIONS = "handrail/reused_observations"
NORMALISATION_LOST = "handrail/normalisation_lost"
