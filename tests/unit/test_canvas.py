"""Shapes on their way to a drawing tool and back."""

from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from cereals import wire
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.canvas import Canvas
from cereals.vendor.label_studio import page
from cereals.vendor.label_studio.api import BadTokenError, check_url, open_studio
from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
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
    return Canvas(pb.Task(picture=picture, regions=boxes, rework=pb.Rework(shapes=rework)))


def submitted(results, project=PROJECT):
    shapes = wire.read_shapes(page.submission(canvas(), results, project))
    return [rasterise(shapes, region, fill=9) for region in (LEFT, RIGHT)]


def test_holes_overshoots_and_shapes_of_one_region_survive_the_page():
    holed = polygon(1, square(0, 0, 8, 8), square(2, 2, 6, 6))
    scoped = polygon(2, square(0, 0, 24, 8), region_index=1)
    results = page.starting_results(canvas(blanket(0), holed, scoped), PROJECT)
    left, right = submitted(results)
    assert (left == 1).sum() == 48 and (left[2:6, 2:6] == 0).all()
    assert right.tolist() == [[2] * 4 + [0] * 4] * 8


def test_the_rest_comes_back_as_a_choice_and_not_as_a_shape():
    sent = page.submission(canvas(), [rest("class#2")], PROJECT)
    assert page.starting_results(canvas(*sent), PROJECT) == [rest("class#2")]
    assert page.starting_results(canvas(), PROJECT) == []


def test_undrawn_pixels_are_unsure_unless_the_project_has_a_background():
    drawn = [outline("class#1", square(7, 7, 10, 10), SIZE)]
    left, right = submitted(drawn)
    assert np.argwhere(left == 1).tolist() == [[y, x] for y in (1, 2, 3) for x in (1, 2, 3)]
    assert (right == 255).all()
    with_background = pb.Project(classes=PROJECT.classes, background_class_id=0)
    assert (submitted(drawn, with_background)[1] == 9).all()
    assert "required" not in page.project_settings(with_background)["label_config"]


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([], "nothing is drawn"),
        ([outline("bus", square(1, 1, 9, 9), SIZE)], "'bus' is none of the classes"),
        ([outline("road", square(1, 1, np.nan, 9), SIZE)], "coordinate nan"),
        ([{"type": "polygon", "value": {"points": square(1, 1, 9, 9)}}], "has no class"),
        ([{"value": 3}], "the annotation"),
    ],
)
def test_an_annotation_that_cannot_be_used_says_why(results, cause):
    with pytest.raises(BadInputError, match=cause):
        submitted(results)


def test_names_and_instructions_stay_text():
    settings = page.project_settings(PROJECT)
    assert settings["expert_instruction"] == "&lt;script&gt;x&lt;/script&gt;<br>next"
    assert settings["label_config"].count("$") == 2  # the note and the image
    shown = [choice.get("value") for choice in fromstring(settings["label_config"]).iter("Choice")]
    assert shown == [*NAMES[:2], "\N{FULLWIDTH DOLLAR SIGN}note", "unsure"]


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://localhost", "http://a:b@localhost", ""])
def test_an_address_must_be_a_plain_web_address(url):
    with pytest.raises(UsageError, match="--url"):
        check_url(url)


@pytest.mark.parametrize("token", ["", "a\nb", "“abc”"])
def test_a_token_that_no_header_can_hold_is_refused_unsent(token):
    with pytest.raises(BadTokenError), open_studio("http://127.0.0.1:1", token):
        pass
