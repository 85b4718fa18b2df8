import numpy as np
import pytest

from handrail.lab.studies.claims import Claim, judge
from handrail.lab.studies.samples import Sample


def judged(scale="any", *, values, **claim):
    samples = {name: {"m": Sample.of("maze", range(len(each)), each, scale)} for name, each in values.items()}
    return judge(Claim(text="", measure="m", **{"variant": "a", **claim}), samples)


@pytest.mark.parametrize(
    ("values", "outcome"),
    [
        ([5, 6, 7], "reproduced"),
        ([0, 0.5, 1], "not reproduced"),
        ([3, 4, 5], "inconclusive"),  # 3 less 4.3 / sqrt(3) is under 1. A bootstrap would stop at 2.
        ([8, 9], "inconclusive"),
    ],
)
def test_a_claim_is_judged_by_its_whole_interval(values, outcome):
    assert judged(values={"a": values, "b": [1, 1, 1]}, minus="b", above=1).outcome == outcome


def test_variants_that_share_their_seeds_are_paired():
    values = {"a": [11, 51.1, 90.9], "b": [10, 50, 90]}
    assert judged(values=values, minus="b", above=0).outcome == "reproduced"
    assert judged(values=values | {"b": [10, 50, 90, 50]}, minus="b", above=0).outcome == "inconclusive"


def test_pooling_copies_of_a_variant_adds_no_evidence():
    alone = judged(values={"a": [1, 2, 4]}, above=0).interval
    assert judged(values={f"a{copy}": [1, 2, 4] for copy in range(5)}, variant="a*", above=0).interval == alone
    assert judged(values={f"a{copy}": [5] for copy in range(5)}, variant="a*", above=0).outcome == "inconclusive"


def test_one_steep_rise_does_not_outweigh_falls():
    assert judged("ratio", values={"a": [0.5, 0.5, 4]}, above=1).interval.estimate == pytest.approx(1)


def test_bounds_stay_within_what_a_measure_can_be():
    assert judged("fraction", values={"a": [0.1, 0.5, 0.9]}, above=0.5).interval[1:] == (0, 1)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("agreement", [0, 0.8])
def test_shares_of_trials_are_covered_when_pooled_or_paired(seeds, agreement):
    rng, pooled, paired = np.random.default_rng(seeds), [], []
    for _ in range(300):
        draws = np.where(rng.random((4, seeds)) < agreement, rng.random(seeds), rng.random((4, seeds)))
        values = {"a1": draws[0] < 0.6, "a2": draws[1] < 0.6, "a3": draws[2] < 0.6, "b": draws[3] < 0.3}
        pooled.append(judged("binary", values=values, variant="a?", above=0).interval)
        paired.append(judged("binary", values=values, variant="a1", minus="b", above=0).interval)
    for found, truth in ((pooled, 0.6), (paired, 0.3)):
        assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.92


def judged_at(looks, values):
    samples = {"a": {"x": Sample.of("world", range(len(values)), values, "any")}}
    return judge(Claim(text="", measure="x", variant="a", above=0), samples, looks)


def test_only_the_planned_numbers_of_seeds_are_judged():
    values = [1, 2, 3, 2, -90, 50]
    assert judged_at((4, 8), values[:3]).outcome == "inconclusive"
    assert judged_at((4, 8), values) == judged_at((4, 8), values[:4])
    # Student's t at 3 degrees of freedom and 97.5% is 4.177.
    assert judged_at((4, 8), values).interval == pytest.approx((2, 0.295, 3.705), abs=1e-3)


def test_adding_seeds_until_a_claim_is_decided_keeps_the_error_rate():
    studies, stops = np.random.default_rng(0).normal(size=(400, 24)), (3, 6, 12, 24)

    def errors(looks):
        return np.mean([any(judged_at(looks, each[:n]).outcome != "inconclusive" for n in stops) for each in studies])

    assert errors(stops) < 0.065 < 0.11 < errors(())


def test_a_look_is_reached_when_all_its_seeds_have_finished():
    assert judged_at((6, 12), [5, 6, 5, 6, 5, np.nan]).outcome == "reproduced"
    gaps = {"a": {"x": Sample.of("world", [0, 1, 2, 11], [5, 6, 5, 6], "any")}}
    assert judge(Claim(text="", measure="x", variant="a", above=0), gaps, (6, 12)).outcome == "inconclusive"
