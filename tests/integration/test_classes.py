"""Adding and merging classes after labels exist, and what vendors are told of them."""

import io

import pytest
from PIL import Image

from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.batches.outgoing import export_batch
from cereals_common.errors import UsageError
from cereals_common.ledger import class_examples, classes, outdated, tasks
from tests.support.commands import cereals
from tests.support.labeling import blanket, noise, refusal, tiles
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
