from handrail.lab.studies.answer import from_ranking
from handrail.metrics import Interval

NONE, SOME, MOST = Interval(0, 0, 0.3), Interval(0.2, 0.1, 0.5), Interval(0.9, 0.6, 1)


def test_variants_are_ranked_within_their_world_and_ties_are_counted():
    answer = from_ranking("Share", {"maze": {"a": NONE, "b": NONE, "c": MOST}, "road": {"d": NONE, "e": SOME}})
    assert "in maze, highest for c, at 0.9 [0.6, 1], and lowest for a and 1 more, at 0 [0, 0.3]" in answer.words
    assert answer.standing == "open" and answer.words.endswith("do not tell the variants apart in road.")
    assert from_ranking("Share", {"maze": {"a": NONE, "c": MOST}}).standing == "ranked"


def test_no_variant_is_named_where_all_are_alike_or_alone():
    assert from_ranking("Share", {"maze": {"a": NONE, "b": NONE}}).words.startswith("Share: 0 [0, 0.3] for every")
    assert from_ranking("Share", {"maze": {"a": NONE}, "road": {"b": MOST}}) is None
