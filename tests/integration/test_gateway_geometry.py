"""What a vendor draws and is shown, from the wire to the ledger and back."""

import io

import numpy as np
import pytest
from grpc_status import rpc_status
from PIL import Image

from cereals import wire
from cereals.v1 import labeling_pb2 as pb
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import annotations, classes, holdout
from cereals_common.ledger.schema import work
from tests.support.drawing import trace
from tests.support.labeling import (
    blanket,
    failure,
    noise,
    planned,
    polygon,
    refusal,
    square,
    star,
    tiles,
)
from tests.support.labeling import office as office


def picture(client, task):
    return Image.open(io.BytesIO(client.image(task)))


def test_pixels_are_inside_when_their_centres_are(office):
    client = office.open(tasks={"margin": 0}).vendor()
    outline, hole = square(0, 0, 8, 8), square(2, 2, 6, 6)
    triangles = [(0, 0), (8, 0), (8, 8)], [(0, 0), (8, 8), (0, 8)]
    cases = [
        ([polygon(1, square(1, 1, 4, 4))], [55, 9, 0]),
        ([polygon(1, square(0, 0, 4, 8)), polygon(2, square(4, 0, 8, 8))], [0, 32, 32]),
        ([polygon(1, triangles[0]), polygon(2, triangles[1])], [0, 36, 28]),
        ([polygon(2, triangles[1]), polygon(1, triangles[0])], [0, 36, 28]),
        ([blanket(2), polygon(1, outline, hole)], [0, 48, 16]),
        ([blanket(2), polygon(1, outline, hole[::-1])], [0, 48, 16]),
        ([polygon(1, [(0, 0), (8, 4), (8, 0), (0, 4)])], [48, 16, 0]),
    ]
    office.publish(tiles(len(cases), side=8))
    for task, (shapes, _) in zip(client.lease(10).tasks, cases, strict=True):
        client.submit(task, [blanket(), *shapes])
    found = [np.bincount(patch.labels.ravel(), minlength=3).tolist() for patch in office.patches()]
    assert found == [counts for _, counts in cases]


def test_shapes_are_drawn_in_the_pictures_frame_clipped_and_kept_as_drawn(office):
    client = office.open().vendor()
    office.publish([planned(Region(100, 200, 116, 216))])
    [task] = client.lease(1).tasks
    assert task.regions == [pb.Rectangle(x=32, y=32, width=16, height=16)]
    assert np.array_equal(picture(client, task), noise(300, 400)[68:148, 168:248])

    client.submit(task, [blanket(), polygon(1, square(32, 32, 35, 35))])
    [patch] = office.patches()
    assert patch.region == Region(100, 200, 116, 216)
    assert np.bincount(patch.labels.ravel()).tolist() == [247, 9]
    assert (patch.labels[:3, :3] == 1).all()
    backdrop, small = office.ask(annotations.drawing, 1).shapes
    assert backdrop.rings[0][0].tolist() == [168 - 9, 68 - 9]
    assert small.rings[0][0].tolist() == [200, 100]


def test_bad_shapes_are_named_and_the_lease_stays_valid(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    triangle, box = [(0, 0), (4, 0), (0, 4)], pb.Rectangle(width=2, height=2)
    for shape, words in [
        (polygon(0, triangle[:2]), "2 points"),
        (polygon(0, [(0, 0), (1, np.nan), (2, 2)]), "nan"),
        (polygon(0, [(0, 0), (1, 1e30), (2, 2)]), "1e+30"),
        (polygon(0, [0, 0, 1, 1, 2, 0, 5]), "odd"),
        (polygon(3, triangle), "unknown class 3"),
        (polygon(-1, triangle), "unknown class -1"),
        (polygon(255, triangle), "unknown class 255"),
        (polygon(None, triangle), "no class_id"),
        (polygon(0, triangle, region_index=1), "region_index 1"),
        (polygon(0), "0 points"),
        (pb.Shape(class_id=0), "neither"),
        (pb.Shape(class_id=0, mask=pb.Mask(box=box, runs=[1, 2**32 - 1])), "add up"),
    ]:
        error = refusal(client.submit, task, [blanket(), shape])
        assert error.reason == "BAD_SHAPES"
        assert "shape 1 " in str(error)
        assert words in str(error)
    assert "SkipTask" in str(refusal(client.submit, task, []))
    assert office.rows(work.annotations) == 0
    assert client.submit(task, [blanket()]).clicks == 4


def test_5000_bad_shapes_get_a_short_answer(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    request = pb.SubmitAnnotationRequest(
        name=task.name, lease_token=task.lease.token, shapes=[blanket(77)] * 5000
    )
    error = failure(client.stub.SubmitAnnotation, request, client.token)
    status = rpc_status.from_call(error)
    assert error.code().name == "INVALID_ARGUMENT"
    assert "5000 in all" in status.message
    assert "shape 0 " in status.message
    assert status.ByteSize() + len(error.details()) < 4000
    assert [d.TypeName() for d in status.details] == [
        "google.rpc.ErrorInfo",
        "google.rpc.BadRequest",
    ]


def test_the_stated_limits_are_enforced(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    limits = client.project().limits
    vast = pb.Mask(box=pb.Rectangle(width=60_000, height=60_000), runs=[0, 60_000**2])
    for shapes in (
        [blanket()] * (limits.max_shapes + 1),
        [polygon(0, np.zeros((limits.max_vertices + 1, 2)))],
        [pb.Shape(class_id=0, mask=vast)],
    ):
        assert refusal(client.submit, task, shapes).reason == "LIMIT_EXCEEDED"
    large = pb.SubmitAnnotationRequest(annotator_id="x" * limits.max_message_bytes)
    error = failure(client.stub.SubmitAnnotation, large, client.token)
    assert error.code().name == "RESOURCE_EXHAUSTED"


def test_a_gap_is_refused_unless_it_is_unsure_or_there_is_a_background(office):
    client = office.open().vendor()
    office.publish(tiles(2))
    first, second = client.lease(2).tasks
    half = polygon(1, square(0, 0, 99, 8))
    error = refusal(client.submit, first, [half])
    assert error.reason == "REGION_UNLABELLED"
    assert "region 0 has 128 unlabelled pixels, the first at x=0, y=8" in str(error)
    client.submit(first, [blanket("unsure"), half])

    client = office.open(labels={"background": "c"}).client(client.token)
    assert client.project().background_class_id == 2
    client.submit(second, [half])
    assert [patch.labels[[7, 8], 0].tolist() for patch in office.patches()] == [[1, 255], [1, 2]]


def test_masks_and_traced_polygons_give_the_same_labels_and_neither_is_free(office):
    client = office.open(tasks={"margin": 0}).vendor()
    office.publish(tiles(2))
    truth = np.zeros((16, 16), np.uint8)
    truth[2:5, 2:5], truth[8:14, 6:12], truth[10, 8] = 1, 2, 0
    for task, draw in zip(client.lease(2).tasks, (brushes, trace), strict=True):
        client.submit(task, wire.write_shapes(draw(truth)))
    for patch in office.patches():
        assert np.array_equal(patch.labels, truth)
        assert patch.clicks >= 10
        assert len(patch.vertices_xy) >= 6


def test_a_shape_may_be_held_to_one_region(office):
    client = office.open().vendor()
    office.publish([planned(Region(0, 0, 8, 8), Region(0, 8, 8, 16))])
    [task] = client.lease(1).tasks
    client.submit(task, [blanket(1), polygon(2, square(0, 0, 16, 8), region_index=1)])
    assert [np.unique(patch.labels).tolist() for patch in office.patches()] == [[1], [2]]
    assert [len(office.ask(annotations.drawing, 1).within(at)) for at in (0, 1)] == [1, 2]


def test_collinear_and_repeated_points_are_not_clicks(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    padded = [(2, 2), (4, 2), (6, 2), (6, 2), (6, 6), (2, 6), (2, 2)]
    receipt = client.submit(task, [blanket(), polygon(1, padded)], validate_only=True)
    assert (receipt.clicks, receipt.price, receipt.submission) == (8, "8", "")
    assert (office.rows(work.annotations), office.counts()) == (0, {"leased": 1})


def test_a_prelabel_is_sent_only_where_allowed_and_earns_only_the_fee(office):
    guess = np.zeros((16, 16), np.uint8)
    guess[4:9, 4:9] = 1
    client = office.open(price={"fee": 7}).vendor()
    office.publish(tiles(1), prelabels=[trace(guess)])
    office.open(price={"fee": 7}, tasks={"prelabels": True})
    office.publish([planned(Region(100, 200, 116, 216))], prelabels=[trace(guess, 100, 200)])
    other = office.add_image("other.png", noise(16, 16))
    office.do(holdout.hold_out, [other.id], office.project.settings.validation)
    whole = planned(Region(0, 0, 16, 16), image=other.id)
    office.publish([whole], kind="validation", prelabels=[trace(guess)])

    plain, helped, validation = client.lease(3).tasks
    assert not plain.prelabel
    assert not validation.prelabel
    receipt = client.submit(helped, helped.prelabel)
    assert (receipt.clicks, receipt.price) == (0, "7")
    [patch] = office.patches()
    assert np.array_equal(patch.labels, guess)
    assert patch.vertices_xy is None


def test_a_lease_outlives_a_change_of_classes(office):
    client = office.open(labels={"background": "a"}).vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    office.do(classes.rename, "a", "ground")
    office.do(classes.add, "d")
    named = [(entry.id, entry.display_name) for entry in client.project().classes]
    assert named == [(0, "ground"), (1, "b"), (2, "c"), (3, "d")]
    client.submit(task, [star(task, 8), polygon(3, square(0, 0, 2, 2))])
    assert np.unique(office.patches()[0].labels).tolist() == [0, 1, 3]


def test_only_the_margins_of_distant_regions_are_shown(office):
    client = office.open(tasks={"margin": 4}).vendor()
    office.publish([planned(Region(0, 0, 8, 8), Region(292, 392, 300, 400))])
    office.open(tasks={"whole_image": True}).publish([planned(Region(50, 50, 58, 58))])
    apart, block = client.lease(2).tasks
    source, expected = noise(300, 400), np.zeros((300, 400, 3), np.uint8)
    expected[:12, :12], expected[288:, 388:] = source[:12, :12], source[288:, 388:]
    assert np.array_equal(picture(client, apart), expected)
    assert np.array_equal(picture(client, block), source)
    assert block.regions == [pb.Rectangle(x=50, y=50, width=8, height=8)]


def test_a_picture_is_upright_and_tells_nothing_of_its_file(office):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "secret-camera"
    stored = np.zeros((40, 64, 3), np.uint8)
    stored[:, :32] = 255
    image = office.add_image("secret-name.jpg", stored, exif=exif)
    client = office.open().vendor()
    office.publish([planned(Region(0, 0, 64, 40), image=image.id)])
    [task] = client.lease(1).tasks
    shown = picture(client, task)
    assert shown.size == (40, 64)
    assert shown.getpixel((20, 8))[0] > 250 > 5 > shown.getpixel((20, 56))[0]
    assert not shown.info
    assert b"secret" not in client.image(task) + task.SerializeToString()


def test_a_6_mb_image_reaches_a_default_client_in_chunks(office):
    source = noise(1024, 2048)
    image = office.add_image("large.png", source, compress_level=0)
    client = office.open(tasks={"whole_image": True}).vendor()
    office.publish([planned(Region(0, 0, 32, 32), image=image.id)])
    [task] = client.lease(1).tasks
    assert len(client.image(task)) > 6e6
    assert np.array_equal(picture(client, task), source)


@pytest.mark.parametrize("kept", [True, False])
def test_an_overwritten_image_is_shown_as_it_was_or_not_at_all(office, kept):
    image = office.add_image("changing.png", noise(20, 20))
    client = office.open().vendor()
    if kept:
        office.project.keep(image)
    office.publish([planned(Region(0, 0, 20, 20), image=image.id)])
    Image.new("RGB", (20, 20)).save(image.uri)
    [task] = client.lease(1).tasks
    if kept:
        assert np.array_equal(picture(client, task), noise(20, 20))
    else:
        error = refusal(client.image, task)
        assert error.reason == "IMAGE_UNREADABLE"
        assert "secret" not in str(error)
