"""Adding and merging classes after labels exist, and what vendors are told of them."""

import io

import numpy as np
import pytest
from PIL import Image

from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.batches.outgoing import export_batch
from cereals_common.data.exporting import export_labels
from cereals_common.data.importing import import_labels
from cereals_common.errors import UsageError
from cereals_common.ledger import checks, class_examples, classes, outdated, review, tasks
from tests.support.commands import cereals
from tests.support.console import add_model
from tests.support.labeling import (
    answer,
    blanket,
    lease_sheets,
    noise,
    polygon,
    refusal,
    sheet,
    square,
    tiles,
)
from tests.support.labeling import embedded as embedded
from tests.support.labeling import office as office


def draw(client, *shapes):
    """Label the next task, whose region is at the picture's origin."""
    client.submit(client.lease(1).tasks[0], shapes)


def test_a_region_is_for_sale_again_only_while_it_holds_an_outdated_label(office):
    client = office.open().vendor()
    office.publish(tiles(2))
    draw(client, blanket(0))
    draw(client, blanket(1))
    first, second = (task.candidates[0].region for task in tiles(2))

    office.do(classes.add, "d", origin=["b"])
    assert office.ask(tasks.bought) == office.ask(tasks.bought, [1]) == {1: [first]}
    office.do(classes.set_origin, "d", [])
    assert office.ask(tasks.bought) == {1: [first, second]}
    office.do(classes.set_origin, "d", None)
    assert office.ask(tasks.bought) == {}

    assert office.publish(tiles(1), 2) == 1
    draw(client, blanket(0))  # by a client that has not read the new class
    assert office.ask(tasks.bought) == {1: [first]}, "it is not bought from that vendor for ever"
    assert "acme works on without having read the class d" in office.ask(outdated.notices)[-1]
    client.project()
    assert office.ask(tasks.bought) == {} and len(office.ask(outdated.notices)) == 1


def test_vendors_get_examples_merges_and_word_of_new_classes(embedded, tmp_path):
    client, folder = embedded.open().vendor(), embedded.project.folder
    Image.fromarray(noise(600, 800)).save(picture := tmp_path / "b.png")
    assert cereals("classes", "examples", "b", picture, picture, cwd=folder) == "b has 1 example\n"
    embedded.do(classes.merge, "c", "a")
    embedded.publish(tiles(2))

    a, b, c = client.project().classes
    assert c.merged_into == 0 and c.HasField("merged_into") and not a.HasField("merged_into")
    assert Image.open(io.BytesIO(client.example(*b.examples))).size == (384, 288)
    assert refusal(client.example, "examples/none").reason == "BAD_REQUEST"
    assert client.lease(1).tasks[0].class_count == 3
    export_batch(client, tmp_path / "batch", 1, 600, print, [pb.TASK_TYPE_REGIONS])
    assert "c: No longer used; choose a." in (tmp_path / "batch/README.txt").read_text()
    assert (tmp_path / "batch/examples.html").read_text().count("<img") == 1


def test_a_class_has_at_most_six_examples(office):
    for number in range(6):
        office.do(class_examples.add, "a", bytes([number]))
    with pytest.raises(UsageError, match="at most 6"):
        office.do(class_examples.add, "a", b"seventh")
    office.do(class_examples.clear, "a")
    assert office.ask(class_examples.names) == {}


def exported(office, folder, **options):
    export_labels(office.project, folder, **options)
    return np.array(Image.open(folder / "first.png"))[8, 8:48:16].tolist()


def test_exports_leave_out_the_labels_that_a_new_class_may_be_in(office, tmp_path):
    client, out = office.open().vendor(), tmp_path / "out"
    office.publish(tiles(3))
    draw(client, blanket(0))
    draw(client, blanket(1))
    leased_before = client.lease(1).tasks[0]
    office.do(classes.add, "d")
    client.project()
    client.submit(leased_before, [blanket(1)])
    assert exported(office, out) == [255, 255, 255]
    assert exported(office, out, outdated=True) == [0, 1, 1]

    office.do(classes.set_origin, "d", ["b"])
    assert exported(office, out) == [0, 255, 255]
    office.publish(tiles(3)[1:], 2)
    draw(client, blanket(3))
    draw(client, blanket(1))
    assert exported(office, out) == exported(office, out, outdated=True) == [0, 3, 1]
    office.do(classes.add, "e", origin=["d"])
    assert exported(office, out) == [0, 255, 1]


def test_merged_labels_count_as_the_other_class_and_can_be_parted_until_work_comes(office):
    client = office.open().vendor()
    office.publish([*tiles(2), sheet((1, 99, 99))])
    draw(client, blanket(2))
    answer(client, lease_sheets(client).tasks[0], [2])

    def classes_of():
        return [p.labels.max() for p in office.patches()] + [a.class_id for a in office.answers()]

    office.do(classes.merge, "c", "b")
    assert classes_of() == [1, 1]
    with pytest.raises(UsageError, match="would leave one"):
        office.do(classes.merge, "b", "a")
    office.do(classes.unmerge, "c")
    assert classes_of() == [2, 2]
    office.do(classes.merge, "c", "b")
    draw(client, blanket(2))  # by a client that still offers it
    assert classes_of() == [1, 1, 1]
    with pytest.raises(UsageError, match="labels have come in since"):
        office.do(classes.unmerge, "c")


def test_a_check_marks_nobody_wrong_for_a_class_that_came_after_its_answer(embedded):
    office = embedded.open()
    office.publish(tiles(1))
    left = polygon(0, square(0, 0, 8, 16))
    draw(office.vendor("first"), blanket(1), left)
    office.do(review.accept, 1, office.project.settings)
    office.do(classes.add, "d", origin=["b"])
    for name, class_id, wrong in (("right", 3, 0), ("wrong", 2, 1)):
        check = checks.repeat(office.ask(tasks.get, 1), 1, 1)
        office.do(tasks.offer, [check], office.project.settings)
        draw(office.vendor(name), blanket(class_id), left)
        marked = office.do(checks.mark, 1, 1)
        assert marked[max(marked)].mark.wrong == wrong


def test_an_import_is_outdated_until_its_files_have_the_new_class(embedded, tmp_path):
    def import_masks(**classes_by_name):
        for name, class_id in classes_by_name.items():
            mask = np.full((300, 400), class_id, np.uint8)
            Image.fromarray(mask).save(tmp_path / "masks" / f"{name}.png")
        return import_labels(embedded.project, tmp_path / "masks")

    (tmp_path / "masks").mkdir()
    embedded.add_image("second.png", 255 - noise(300, 400))
    import_masks(first=1, second=2)
    embedded.do(classes.add, "d", origin=["b"])
    assert import_masks().unknown_classes == ["d"]
    assert [patch.labels.max() for patch in embedded.patches()] == [255, 2]
    before = embedded.ask(classes.revision)

    done = import_masks(second=3)
    assert (done.unchanged, done.unknown_classes) == (1, [])
    assert [patch.labels.max() for patch in embedded.patches()] == [1, 3]
    assert embedded.ask(classes.revision) != before, "so a new model is trained"


def test_a_class_that_the_first_release_added_is_dated_by_the_models(embedded):
    client = embedded.open().vendor()
    embedded.publish(tiles(2))
    draw(client, blanket(0))
    add_model(embedded, 1, 4, 0.5, iou=(0.5, 0.5))
    add_model(embedded, 2, 5, 0.5, iou=(0.5, 0.5, None))
    draw(client, blanket(0))

    with pytest.raises(UsageError, match="from the start"):
        embedded.do(classes.set_origin, "b", None)
    embedded.do(classes.set_origin, "c", ["a"])
    assert [patch.labels.max() for patch in embedded.patches()] == [255, 0]
