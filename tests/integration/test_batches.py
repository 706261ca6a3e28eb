"""Batches by file, through a real gateway."""

import json
import shutil
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from cereals.vendor.batches.incoming import import_batch
from cereals.vendor.batches.outcomes import ImportOptions
from cereals.vendor.batches.outgoing import export_batch
from cereals.vendor.canvas import OUTLINE_RGB
from cereals_common.errors import BadInputError, CerealsError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import classes, review, vendors
from cereals_common.ledger.schema import work
from tests.integration.test_gateway_access import certificate
from tests.support.commands import cereals
from tests.support.labeling import MONEY, embedded, noise, planned, sheet, square, tiles  # noqa: F401

# ruff: noqa: F811

WEEK = 7 * 24 * 3600
REGION = Region(100, 200, 116, 216)
CORNER = 40
"""Where REGION begins in its picture: after a margin of 32 and a border of 8."""
ALL = square(1, 1, 200, 200)


class Batch:
    def __init__(self, office, folder, count=100, client=None):
        self.folder, self.client = folder, client or office.vendor(folder.name)
        export_batch(self.client, folder, count, WEEK, lambda *_: None)
        self.pictures = sorted((folder / "images").glob("*g"))

    def draw(self, at, *shapes, kind="polygon"):
        """As LabelMe saves a picture."""
        drawn = [{"label": name, "points": xy, "shape_type": kind} for name, xy in shapes]
        document = {"shapes": drawn, "imagePath": self.pictures[at].name, "imageData": None}
        self.pictures[at].with_suffix(".json").write_text(json.dumps(document))

    def from_cvat(self, *frames):
        """Write an export, given the XML within each picture's element, and give its path."""
        images = zip(self.pictures, frames, strict=False)
        body = "".join(f'<image name="{path.name}">{inner}</image>' for path, inner in images)
        (path := self.folder.parent / "job.xml").write_text(f"<annotations>{body}</annotations>")
        return path

    def hand_in(self, returned=None, **options):
        self.outcomes = [
            *import_batch(
                self.client, self.folder, returned or self.folder, ImportOptions(**options)
            )
        ]
        return [outcome.state for outcome in self.outcomes]


def one_task(office, folder, region=REGION, **settings):
    office.open(**settings).publish([planned(region)])
    return Batch(office, folder / "batch")


def with_prelabel(office, folder):
    guess = np.zeros((16, 16), np.uint8)
    guess[4:9, 2:14] = 2
    office.open(**MONEY, tasks={"prelabels": True})
    office.publish([planned(REGION)], prelabels=[brushes(guess, 100, 200)])
    return Batch(office, folder / "batch"), guess


def test_the_outline_is_paint_around_an_untouched_region(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    shown = np.array(Image.open(batch.pictures[0]))
    assert (shown[40:56, 40:56] == noise(300, 400)[REGION.slices]).all()
    assert (shown[39, 39:57] == OUTLINE_RGB).all() and (shown[39:57, 56] == OUTLINE_RGB).all()
    assert batch.hand_in() == ["not drawn"]
    (held,) = batch.client.leases()
    assert held.lease.expire_time.seconds == pytest.approx(time.time() + WEEK, abs=600)


def test_a_square_lands_on_its_nine_pixels(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    batch.draw(0, ("a", ALL), ("B ", square(CORNER, CORNER, CORNER + 3, CORNER + 3)))
    assert batch.hand_in(annotator="p1") == ["submitted"]
    expected = np.zeros((16, 16))
    expected[:3, :3] = 1
    (patch,) = embedded.patches()
    assert patch.region == REGION and (patch.labels == expected).all()
    assert embedded.ask(review.get, 1).annotator == "p1"


def test_a_region_in_the_images_corner_can_be_overshot(embedded, tmp_path):
    batch = one_task(embedded, tmp_path, Region(0, 0, 16, 16))
    batch.draw(0, ("c", square(2, 2, 30, 30)))
    assert batch.hand_in() == ["submitted"]
    assert (embedded.patches()[0].labels == 2).all()


def test_partial_returns_and_repeats_are_charged_once(embedded, tmp_path):
    embedded.open().publish(tiles(3))
    batch = Batch(embedded, tmp_path / "batch")
    batch.draw(0, ("a", ALL))
    batch.draw(1, ("a", square(0, 0, 200, 15)))
    assert batch.hand_in() == ["submitted", "unfinished", "not drawn"]
    assert embedded.counts() == {"done": 1, "leased": 2}

    batch.draw(1, ("b", ALL))
    assert batch.hand_in() == ["submitted before", "submitted", "not drawn"]
    batch.draw(0, ("c", ALL))
    assert batch.hand_in(release=True) == ["submitted before", "submitted before", "not drawn"]
    assert "has changed" in batch.outcomes[0].detail
    assert embedded.counts() == {"done": 2, "queued": 1} and embedded.totals().clicks == 8
    assert [patch.labels[0, 0] for patch in embedded.patches()] == [0, 1]


def test_a_sliver_is_unsure_and_never_a_class(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    notched = [(49, 1), (90, 1), (90, 90), (30, 90), (30, 44), (49, 44)]
    batch.draw(0, ("a", square(1, 1, 48, 90)), ("b", notched))
    assert batch.hand_in() == ["submitted"]
    assert np.argwhere(embedded.patches()[0].labels == 255).tolist() == [[y, 8] for y in range(4)]


def test_with_a_background_class_the_rest_needs_no_drawing(embedded, tmp_path):
    batch = one_task(embedded, tmp_path, labels={"background": "c"})
    assert "undrawn counts as c" in (batch.folder / "README.txt").read_text()
    batch.draw(0, ("a", square(40, 40, 43, 43)))
    assert batch.hand_in() == ["submitted"]
    assert np.bincount(embedded.patches()[0].labels.ravel()).tolist() == [9, 0, 247]


def test_a_picture_that_is_all_unsure_is_submitted(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    batch.draw(0, ("__ignore__", ALL))
    assert batch.hand_in() == ["submitted"]


def test_a_cvat_archive_is_drawn_by_layer_and_its_empty_frames_wait(embedded, tmp_path):
    embedded.open().publish([planned(REGION), planned(REGION.shifted(100, 0))])
    batch = Batch(embedded, tmp_path / "batch")
    export = ElementTree.parse(batch.folder / "annotations.xml")
    frame = export.find("image")
    frame.set("name", f"images/{frame.get('name')}")
    ElementTree.SubElement(frame, "polygon", label="b", z_order="1", points="0,0;48,0;48,90;0,90")
    ElementTree.SubElement(
        frame, "box", label="c", z_order="0", xtl="0", ytl="0", xbr="90", ybr="90"
    )
    (tmp_path / "out").mkdir()
    export.write(tmp_path / "out/annotations.xml")
    shutil.make_archive(tmp_path / "job_1", "zip", tmp_path / "out")
    assert batch.hand_in(tmp_path / "job_1.zip") == ["submitted", "not drawn"]
    assert embedded.patches()[0].labels[0].tolist() == [1] * 8 + [2] * 8


def cvat_box(label, left, top, right, bottom, layer=0):
    points = ";".join(f"{x},{y}" for x, y in square(left, top, right, bottom))
    return f'<polygon label="{label}" z_order="{layer}" points="{points}"/>'


def test_a_backdrop_erases_nothing_and_shapes_that_cross_on_a_layer_are_named(embedded, tmp_path):
    embedded.open().publish([planned(REGION.shifted(30 * n, 0)) for n in range(3)])
    batch = Batch(embedded, tmp_path / "batch")
    car, backdrop = cvat_box("b", 42, 42, 50, 50), cvat_box("a", 0, 0, 90, 90)
    crossing = [car + cvat_box("c", 46, 30, 70, 70, layer) + backdrop for layer in (0, 1)]
    assert batch.hand_in(batch.from_cvat(car + backdrop, *crossing)) == ["submitted"] * 3
    assert [(patch.labels == 1).sum() for patch in embedded.patches()] == [64, 64, 32]
    assert ["b over c" in outcome.detail for outcome in batch.outcomes] == [False, True, False]


def test_a_shape_that_is_added_on_cvats_top_layer_covers_the_prelabel(embedded, tmp_path):
    batch, _ = with_prelabel(embedded, tmp_path)
    sent = ElementTree.parse(batch.folder / "annotations.xml").find("image")
    top = max(int(shape.get("z_order")) for shape in sent)
    kept = "".join(ElementTree.tostring(shape, "unicode") for shape in sent)
    assert batch.hand_in(batch.from_cvat(kept + cvat_box("b", 0, 0, 90, 90, top))) == ["submitted"]
    assert (embedded.patches()[0].labels == 1).all()


def test_questions_are_answered_by_tags_a_sheet_at_a_time(embedded, tmp_path):
    embedded.open().publish([sheet((1, 9, n), (1, 99, n)) for n in range(3)])
    batch = Batch(embedded, tmp_path / "batch")
    a, b, unsure = (f'<tag label="{name}" source="manual"/>' for name in ("a", "b", "__ignore__"))
    assert (
        len(batch.pictures) == 6 and "Tag annotation" in (batch.folder / "README.txt").read_text()
    )
    with pytest.raises(BadInputError, match="holds no"):
        batch.hand_in()

    states = batch.hand_in(batch.from_cvat(b, unsure, a, "", a + b, a))
    assert states == [*["submitted"] * 2, "unfinished", "not answered", "refused", "unfinished"]
    export = batch.from_cvat(b, unsure, a, "", "", "")
    assert batch.hand_in(export, release=True)[:3] == [*["submitted before"] * 2, "submitted"]
    assert batch.hand_in(export)[:3] == ["submitted before"] * 3
    answers = [(each.y, each.x, each.class_id) for each in embedded.answers()]
    assert answers == [(9, 0, 1), (99, 0, 255), (9, 1, 0)]
    assert embedded.counts() == {"done": 2, "queued": 2} and embedded.totals().clicks == 3


def test_a_batch_has_one_type_of_task(embedded, tmp_path):
    embedded.open().publish([sheet((1, 9, 9), (1, 9, 99)), *tiles(2)])
    here = embedded.project.folder
    assert "2 tasks are in" in cereals("batch", "export", tmp_path / "drawn", cwd=here)
    asked = cereals("batch", "export", tmp_path / "asked", "--type", "questions", cwd=here)
    assert "2 questions are in" in asked


def test_a_prelabel_that_nobody_touched_is_not_taken_for_work(embedded, tmp_path):
    batch, guess = with_prelabel(embedded, tmp_path)
    for returned in ("", "annotations.xml", "images"):
        assert batch.hand_in(batch.folder / returned) == ["unchanged"]
    assert batch.hand_in(accept_unchanged=True) == ["submitted"]
    assert (embedded.patches()[0].labels == guess).all() and embedded.totals().clicks == 0


def test_a_correction_in_one_tool_wins_over_the_others_untouched_file(embedded, tmp_path):
    batch, _ = with_prelabel(embedded, tmp_path)
    batch.draw(0, ("b", ALL))
    assert batch.hand_in() == ["submitted"]
    assert (embedded.patches()[0].labels == 1).all()


def test_two_different_drawings_of_one_picture_are_refused(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    batch.draw(0, ("a", ALL))
    shutil.copytree(batch.folder / "images", batch.folder / "copy")
    batch.draw(0, ("b", ALL))
    assert batch.hand_in() == ["refused"] and "differ" in batch.outcomes[0].detail


def test_rejected_work_comes_in_the_next_batch_with_its_reason(embedded, tmp_path):
    first = one_task(embedded, tmp_path)
    first.draw(0, ("a", square(30.123456, 30, 60, 60)))
    first.hand_in()
    embedded.do(review.reject, [1], "that is b", embedded.project.settings)
    assert first.hand_in() == ["submitted before"]

    second = Batch(embedded, tmp_path / "second")
    assert "was rejected: that is b" in (second.folder / "README.txt").read_text()
    (shape,) = json.loads(second.pictures[0].with_suffix(".json").read_text())["shapes"]
    assert (shape["label"], shape["points"][0]) == ("a", [30.12, 30])
    assert second.hand_in() == ["unchanged"]
    second.draw(0, ("b", ALL))
    assert second.hand_in() == ["submitted"]
    assert (embedded.patches()[0].labels == 1).all()


def test_classes_that_swap_names_while_a_batch_is_out_keep_their_labels(embedded, tmp_path):
    batch = one_task(embedded, tmp_path)
    for old, new in ("ax", "ba", "xb"):
        embedded.do(classes.rename, old, new)
    batch.draw(0, ("b", ALL))
    assert batch.hand_in() == ["submitted"]
    assert (embedded.patches()[0].labels == 1).all()


def test_an_expired_lease_still_counts_unless_another_vendor_took_its_task(embedded, tmp_path):
    embedded.open().publish(tiles(2))
    batch = Batch(embedded, tmp_path / "batch")
    embedded.expire_leases()
    embedded.vendor("rival").lease(1)
    batch.draw(0, ("a", ALL))
    batch.draw(1, ("a", ALL))
    assert sorted(batch.hand_in()) == ["late", "submitted"]
    assert sorted(batch.hand_in()) == ["late", "submitted before"]
    assert embedded.rows(work.annotations) == 2 and embedded.totals().clicks == 4


@pytest.mark.parametrize(
    ("shape", "kind", "cause"),
    [
        (("bus", ALL), "polygon", "'bus' is none of the classes: a, b, c"),
        (("a", square(0, 0, 1e30, 9)), "polygon", "coordinate 1e+30"),
        (("a", ALL), "linestrip", "cannot be used: linestrip"),
    ],
)
def test_one_bad_picture_keeps_its_lease_and_stops_no_other(embedded, tmp_path, shape, kind, cause):
    embedded.open().publish(tiles(2))
    batch = Batch(embedded, tmp_path / "batch")
    batch.draw(0, shape, kind=kind)
    batch.draw(1, ("a", ALL))
    assert batch.hand_in(release=True) == ["refused", "submitted"]
    assert cause in batch.outcomes[0].detail
    assert embedded.counts() == {"done": 1, "leased": 1}


def test_the_wrong_folder_files_vendor_or_version_is_named(embedded, tmp_path):
    embedded.open().publish(tiles(2))
    one, other = (Batch(embedded, tmp_path / name, 1) for name in ("one", "other"))
    with pytest.raises(BadInputError, match="none of the pictures"):
        one.hand_in(other.folder)
    with pytest.raises(BadInputError, match="neither"):
        one.hand_in(one.pictures[0])
    with pytest.raises(UsageError, match="not empty"):
        Batch(embedded, one.folder, client=one.client)
    with pytest.raises(CerealsError, match="every open task is leased"):
        Batch(embedded, tmp_path / "third")
    assert not (tmp_path / "third").exists()

    one.client = other.client
    with pytest.raises(UsageError, match="another vendor"):
        one.hand_in()
    (one.folder / "batch.json").write_text('{"version": 3}')
    with pytest.raises(BadInputError, match="version is 3"):
        one.hand_in()
    (one.folder / "batch.json").unlink()
    with pytest.raises(UsageError, match="has no batch"):
        one.hand_in()


def test_an_interrupted_export_leaves_no_folder_and_no_leases(embedded, tmp_path):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    embedded.open().publish(tiles(120))
    with pytest.raises(KeyboardInterrupt):
        export_batch(embedded.vendor(), tmp_path / "out/batch", 110, WEEK, interrupt)
    assert embedded.counts() == {"queued": 120} and not any((tmp_path / "out").iterdir())


def test_in_a_projects_folder_the_commands_need_no_gateway_and_no_token(embedded, tmp_path):
    embedded.publish(tiles(3))
    here, folder = embedded.project.folder, tmp_path / "week 1"
    assert "2 tasks are in" in cereals("batch", "export", folder, "--count", 2, cwd=here)
    picture = min((folder / "images").iterdir())
    drawn = {"shapes": [{"label": "a", "points": ALL}], "imagePath": picture.name}
    picture.with_suffix(".json").write_text(json.dumps(drawn))
    assert "1 submitted, 1 not drawn; 4 new clicks" in cereals("batch", "import", folder, cwd=here)

    embedded.do(vendors.revoke, "local-batches")
    assert "is revoked" in cereals("batch", "import", folder, cwd=here, status=2)


def test_elsewhere_they_use_tls_and_a_token_from_a_variable(embedded, tmp_path):
    (ours, key), theirs = certificate(tmp_path, "gateway"), certificate(tmp_path, "vendor")
    (tmp_path / "both.pem").write_bytes(b"".join(path.read_bytes() for path in theirs))
    embedded.open(gateway={"certificate": ours, "private_key": key, "client_ca": theirs[0]})
    embedded.publish(tiles(1))
    access = "--gateway", embedded.address, "--ca", ours, "--certificate", "both.pem"
    token = {"CEREALS_TOKEN": embedded.do(vendors.add, "acme")}
    made = cereals("batch", "export", "out", *access, "--json", cwd=tmp_path, env=token)
    assert json.loads(made)["tasks"] == 1
