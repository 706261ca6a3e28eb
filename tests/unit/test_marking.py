"""Marks and findings, on labels and counts worked out by hand."""

import numpy as np
import pytest

from cereals_common.quality.faults import Count, Fault, assess, count
from cereals_common.quality.marking import Opinion, judge, mark


def picture(class_id=1, left=10, backdrop=0):
    """A square of 10 by 10 pixels, which is 6% of the region."""
    labels = np.full((40, 40), backdrop, np.uint8)
    labels[10:20, left : left + 10] = class_id
    return [labels]


def answers(*class_ids):
    return [np.array([[each]], np.uint8) for each in class_ids]


RIGHT, SWAPPED = picture(), picture(2)


@pytest.mark.parametrize(
    ("drawn", "wrong", "agreement"),
    [
        (RIGHT, 0, 1),
        (picture(left=12), 0, 1),
        (picture(left=15), 0, 0.84),
        (SWAPPED, 1, 0.5),
        (picture(0), 1, 0.5),
        (picture(255), 1, 0.5),
        (picture(2, backdrop=3), 2, 0),
    ],
)
def test_a_small_class_counts_as_much_as_a_large_one(drawn, wrong, agreement):
    found = mark(drawn, RIGHT, tolerance=2)
    assert (found.judged, found.wrong) == (2, wrong)
    assert found.agreement == pytest.approx(agreement, abs=0.01)


def test_an_invented_class_is_wrong_but_a_speck_or_a_sliver_on_the_border_is_not():
    blank, speck, sliver = picture(0), picture(0), picture(0)
    speck[0][5:8, 5:8], sliver[0][:2] = 1, 1
    assert [mark(drawn, blank, 2).wrong for drawn in (RIGHT, speck, sliver)] == [1, 0, 0]


def test_what_either_side_is_wholly_unsure_of_is_not_marked():
    assert mark(picture(255, backdrop=255), RIGHT, 2) is None
    found = mark(answers(0, 1, 255, 2), answers(0, 2, 1, 255), 2)
    assert (found.judged, found.wrong) == (2, 1)


@pytest.mark.parametrize(
    ("labellings", "expected"),
    [
        ({"a": RIGHT, "b": RIGHT}, "right right"),
        ({"a": RIGHT, "b": SWAPPED}, "disputed disputed"),
        ({"a": RIGHT, "b": SWAPPED, "c": RIGHT}, "right wrong right"),
        # A vendor that contradicts itself is outvoted, but one that repeats itself outvotes nobody.
        ({"a": RIGHT, "b": SWAPPED, "b ": RIGHT}, "right wrong right"),
        ({"a": RIGHT, "a ": SWAPPED, "a  ": RIGHT}, "right wrong right"),
        ({"a": RIGHT, "b1": SWAPPED, "b2": SWAPPED}, "disputed disputed disputed"),
        ({"a1": RIGHT, "a2": SWAPPED, "a2 ": SWAPPED}, "disputed disputed disputed"),
        ({"a1": RIGHT, "a2": SWAPPED, "a3": SWAPPED}, "wrong right right"),
    ],
)
def test_nobody_is_marked_wrong_on_one_word(labellings, expected):
    """A name is a vendor's letter and an annotator's digit."""
    opinions = [
        Opinion(id_, ord(name[0]), name[1:].strip(), labels)
        for id_, (name, labels) in enumerate(labellings.items())
    ]
    words = [
        "disputed" if each.disputed else "wrong" if each.mark.wrong else "right"
        for each in judge(opinions, 2).values()
    ]
    assert words == expected.split()


def test_more_clicks_are_padding_only_if_they_give_the_same_labels():
    careful = picture()
    careful[0][28:36, 28:36] = 1

    def overpriced(labels, clicks):
        both = Opinion(1, 1, "", RIGHT, 10), Opinion(2, 2, "", labels, clicks)
        return [each.overpriced for each in judge(both, 2).values()]

    assert overpriced(picture(left=11), 20) == [False, True]
    assert overpriced(picture(left=11), 14) == [False, False]
    assert overpriced(careful, 20) == [None, None]


def finding(fault, bad, of, peers=()):
    own = {fault: count(fault, [1] * bad + [0] * (of - bad))}
    found = assess(own, {fault: Count(*peers)})
    return found and ("suspended" if found.suspend else "named")


@pytest.mark.parametrize(
    ("fault", "bad", "of", "peers", "expected"),
    [
        (Fault.UNSURE, 3, 3, (0, 9), None),
        (Fault.UNSURE, 6, 6, (0, 9), "suspended"),
        (Fault.UNSURE, 6, 6, (), "named"),
        (Fault.UNSURE, 11, 11, (), "suspended"),
        (Fault.UNSURE, 25, 50, (24, 50), None),
        (Fault.CAPPED, 50, 50, (), "named"),
        (Fault.CAPPED, 9, 9, (0, 9), "suspended"),
        (Fault.WRONG, 16, 80, (2, 80), "suspended"),
        (Fault.WRONG, 16, 80, (), "named"),
        (Fault.WRONG, 16, 80, (15, 80), None),
        (Fault.WRONG, 800, 10_000, (0, 10_000), None),
        (Fault.DISPUTED, 9, 9, (9, 9), "named"),
    ],
)
def test_suspension_takes_doing_worse_than_others_or_very_badly(fault, bad, of, peers, expected):
    assert finding(fault, bad, of, peers) == expected
