"""Shapes on their way to a drawing tool and back."""

from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from cereals import wire
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.canvas import Canvas
from cereals.vendor.label_studio import page, results
from cereals.vendor.label_studio.api import BadTokenError, check_url, open_studio
from cereals_common.data.formats.label_studio import decode_brush, encode_brush
from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from tests.support.label_studio import outline, rest
from tests.support.labeling import blanket, polygon, square

NAMES = "road", '<b name="image"> & "co"', "$note"
PROJECT = pb.Project(
    classes=[pb.LabelClass(id=n, display_name=s, color="#102030") for n, s in enumerate(NAMES)],
    instructions="<script>x</script>\nnext",
)
LEFT, RIGHT = Region(0, 0, 8, 8), Region(0, 20, 8, 28)
SIZE = (20, 40)
"""The picture's 8 by 28, with a border of 6."""


def canvas(*rework):
    boxes, picture = map(wire.write_region, (LEFT, RIGHT)), pb.Picture(height=8, width=28)
    return Canvas(
        pb.Task(picture=picture, regions=boxes, rework={"shapes": rework} if rework else None)
    )


def submitted(drawn, project=PROJECT, start=()):
    shapes = wire.read_shapes(results.submission(canvas(), drawn, start, project))
    return [rasterise(shapes, region, fill=9) for region in (LEFT, RIGHT)]


def test_holes_overshoots_and_shapes_of_one_region_survive_the_page():
    holed = polygon(1, square(0, 0, 8, 8), square(2, 2, 6, 6))
    scoped = polygon(2, square(0, 0, 24, 8), region_index=1)
    start = results.starting_results(canvas(blanket(0), holed, scoped), PROJECT)
    left, right = submitted(start, start=start)
    assert (left == 1).sum() == 48 and (left[2:6, 2:6] == 0).all()
    assert right.tolist() == [[2] * 4 + [0] * 4] * 8


def test_the_rest_comes_back_as_a_choice_and_not_as_a_shape():
    sent = results.submission(canvas(), [rest("class#2")], [], PROJECT)
    assert results.starting_results(canvas(*sent), PROJECT) == [rest("class#2")]
    assert results.starting_results(canvas(), PROJECT) == []


def guess():
    """The results of a pre-label of LEFT: class 0 above class 1."""
    task = canvas().task
    task.prelabel.extend(wire.write_shapes(brushes(np.uint8([0, 1]).repeat(32).reshape(8, 8))))
    return results.starting_results(Canvas(task), PROJECT)


def test_the_smaller_of_two_new_shapes_is_on_top_in_either_order():
    large = outline("class#0", square(0, 0, 40, 20), SIZE)
    small = outline("class#1", square(7, 7, 10, 10), SIZE)
    for drawn in ([large, small], [small, large]):
        assert (submitted(drawn)[0] == 1).sum() == 9


@pytest.mark.parametrize("class_id", [0, 1])
def test_a_mask_that_is_painted_across_another_covers_it(class_id):
    edited = guess()
    value = next(r["value"] for r in edited if r.get("id") == f"shape{class_id}")
    inside = decode_brush(value["rle"], SIZE)
    inside[6:14, 6:8] = True
    value["rle"] = encode_brush(inside)
    left, _ = submitted(edited, start=guess())
    assert (left[:, :2] == class_id).all() and left[:, 2].tolist() == [0] * 4 + [1] * 4


def test_a_class_for_the_rest_replaces_a_guess_or_fills_what_was_cleared_of_it():
    *masks, _ = guess()
    dot = outline("class#0", square(6, 12, 8, 14), SIZE)
    left, _ = submitted([*masks, dot, rest("class#2")], start=guess())
    assert np.bincount(left.ravel()).tolist() == [4, 0, 60]
    left, _ = submitted([masks[0], rest("class#2")], start=guess())
    assert np.bincount(left.ravel()).tolist() == [0, 32, 32]


def test_rejected_work_is_held_back_until_its_labels_change():
    rejected = canvas(blanket(0), polygon(1, square(0, 0, 4, 4)))
    start = results.starting_results(rejected, PROJECT)
    outside = outline("class#2", square(16, 0, 20, 4), SIZE)
    with pytest.raises(results.UnchangedError):
        results.submission(rejected, [*start, outside], start, PROJECT)
    assert results.submission(rejected, [*start[1:]], start, PROJECT)


def test_keys_stay_put_as_classes_are_added_and_are_none_of_the_tools():
    def keys(count):
        classes = [pb.LabelClass(id=n, display_name=f"c{n}") for n in range(count)]
        config = page.project_settings(pb.Project(classes=classes))["label_config"]
        return {
            e.get("value"): e.get("hotkey") for e in fromstring(config).find(".//PolygonLabels")
        }

    assert keys(3).items() < keys(40).items() and len({*keys(40).values()} - {*"behmpuv"}) == 41


def test_undrawn_pixels_are_unsure_unless_the_project_has_a_background():
    drawn = [outline("class#1", square(7, 7, 10, 10), SIZE)]
    left, right = submitted(drawn)
    assert np.argwhere(left == 1).tolist() == [[y, x] for y in (1, 2, 3) for x in (1, 2, 3)]
    assert (right == 255).all()
    with_background = pb.Project(classes=PROJECT.classes, background_class_id=0)
    assert (submitted(drawn, with_background)[1] == 9).all()
    assert "required" not in page.project_settings(with_background)["label_config"]


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        ([], "nothing is drawn"),
        ([outline("bus", square(1, 1, 9, 9), SIZE)], "'bus' is none of the classes"),
        ([outline("road", square(1, 1, np.nan, 9), SIZE)], "coordinate nan"),
        ([{"type": "polygon", "value": {"points": square(1, 1, 9, 9)}}], "has no class"),
        ([{"value": 3}], "the annotation"),
    ],
)
def test_an_annotation_that_cannot_be_used_says_why(drawn, cause):
    with pytest.raises(BadInputError, match=cause):
        submitted(drawn)


def test_names_and_instructions_stay_text():
    settings = page.project_settings(PROJECT)
    assert settings["expert_instruction"] == "&lt;script&gt;x&lt;/script&gt;<br>next"
    assert settings["label_config"].count("$note") == 1
    shown = [choice.get("value") for choice in fromstring(settings["label_config"]).iter("Choice")]
    assert shown[1:5] == [*NAMES[:2], "\N{FULLWIDTH DOLLAR SIGN}note", "unsure"]


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://localhost", "http://a:b@localhost", ""])
def test_an_address_must_be_a_plain_web_address(url):
    with pytest.raises(UsageError, match="--url"):
        check_url(url)


@pytest.mark.parametrize("token", ["", "a\nb", "“abc”"])
def test_a_token_that_no_header_can_hold_is_refused_unsent(token):
    with pytest.raises(BadTokenError), open_studio("http://127.0.0.1:1", token):
        pass
