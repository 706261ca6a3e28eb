import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from cereals.cli.commands.inpaint import app
from cereals.coordinator import upkeep
from cereals.coordinator.inpainting import inpaint_pool, publish_uncertain
from cereals.coordinator.training import retrain
from cereals.scorer_client import InpaintCall
from cereals_common.data.dataset import open_dataset
from cereals_common.data.export_dataset import export_dataset
from cereals_common.data.exporting import export_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import holdout, labels, models, pool, review, tasks
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.project import Project
from cereals_common.settings.inpainting import InpaintingSettings
from tests.support.commands import write_settings
from tests.support.direct import direct_coordinator, robot_working, wait_until_answered

VALIDATION = 24


@dataclass
class Blocks:
    """A project that has bought checkerboards on most of its images, and inpainted the rest."""

    project: Project
    dataset: object
    steps: object

    def inpaint(self, **wish):
        settings = InpaintingSettings(passes=2, **wish)
        return inpaint_pool(self.project, settings, lambda work: work(self.steps))

    def answer(self):
        with robot_working(self.project, self.dataset):
            wait_until_answered(self.project)

    def export(self, name, inpainted=True):
        """Each layer's arrays by file name; the labels are the layer without a name."""
        folder = self.project.folder / name
        export_labels(self.project, folder, inpainted=inpainted)
        return {
            layer: {p.name: np.asarray(Image.open(p)) for p in (folder / layer).glob("*.png")}
            for layer in ("", "origin", "uncertainty")
        }

    def sent(self):
        calls = [call for call in self.steps.scorer.sent if isinstance(call, InpaintCall)]
        self.steps.scorer.sent.clear()
        return [hints.image.id for call in calls for hints in call.images]


@pytest.fixture(scope="module")
def original(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("blocks")
    write_settings(
        folder,
        selection={"strategy": "checkerboard", "grid": [3, 5]},
        budget={"round": f"{20 * 96 * 128 // 2} pixels"},
        validation={"images": 0},
        tasks={"check_share": 0},
    )
    names = (scenes / "classes.txt").read_text().split()
    project = Project.create(folder, [(name, None) for name in names])
    ingest(project, str(scenes / "train/images"))
    with project.ledger.begin() as tx:
        holdout.hold_out(tx, [VALIDATION], project.settings.validation)
    with direct_coordinator(project) as coordinator:
        blocks = Blocks(project, open_dataset(scenes, project.settings), coordinator.steps)
        coordinator.run(1)
        blocks.answer()
        blocks.inpaint(agreement=0.9)
    project.ledger.close()
    return blocks


@pytest.fixture
def blocks(original, tmp_path):
    project = Project.open(shutil.copytree(original.project.folder, tmp_path / "copy"))
    with ExitStack() as stack:
        stack.callback(project.ledger.close)
        steps = stack.enter_context(direct_coordinator(project)).steps
        yield replace(original, project=project, steps=steps)


def test_export_keeps_peoples_labels_and_says_where_each_pixel_came_from(blocks):
    cut = blocks.inpaint(threshold=0.5).threshold
    people, filled = blocks.export("people", inpainted=False), blocks.export("filled")
    assert len(people[""]) < len(filled[""]) == 24 and not people["origin"]
    for name, ids in filled[""].items():
        drawn, origin = people[""].get(name, np.full_like(ids, 255)), filled["origin"][name]
        assert np.array_equal(origin == 1, drawn != 255) and np.array_equal(origin == 0, ids == 255)
        assert np.array_equal(ids[origin == 1], drawn[origin == 1])
        uncertainty = filled["uncertainty"][name]
        assert not uncertainty[origin == 1].any()
        assert (uncertainty[origin == 2] <= 128).all() and (uncertainty[origin == 0] >= 128).all()
    *others, validation = (origin for _, origin in sorted(filled["origin"].items()))
    origins = np.bincount(np.ravel(others))
    assert np.unique(validation).tolist() == [0, 1]
    assert (origins[0], origins[2]) == (cut.rejected, cut.kept) and origins.all()


def test_dataset_is_dense_for_the_whole_pool_unless_only_sure_labels_are_wanted(blocks):
    chosen, folder = blocks.inpaint(threshold=0.3).threshold, blocks.project.folder / "set"
    sure = export_dataset(blocks.project, folder, inpainted=True, confident=True)
    assert (sure.pixels["machine"], sure.pixels["nobody"]) == (chosen.kept, chosen.rejected)
    dense = export_dataset(blocks.project, folder, inpainted=True)
    assert (dense.train, dense.val, dense.pixels["people"]) == (23, 1, sure.pixels["people"])
    assert max(np.max(Image.open(path)) for path in folder.glob("train/masks/*")) < 255
    assert [np.max(Image.open(path)) for path in folder.glob("val/origin/*")] == [1]


def test_inpainter_is_never_the_segmenter_and_never_touches_validation(blocks):
    with blocks.project.ledger.read() as tx:
        assert models.current(tx) is None and models.history(tx) == []
        before = labels.current(tx, None)
    segmenter = retrain(blocks.project, blocks.steps.fit)
    results = blocks.inpaint(dropout=0.1).results
    assert VALIDATION not in results.image_ids()
    assert retrain(blocks.project, pytest.fail) == segmenter
    upkeep.delete_old(blocks.project)
    with blocks.project.ledger.read() as tx:
        assert models.current(tx) == segmenter and labels.current(tx, None) == before
        unused = {*before} - {*models.order_of(tx, results.model_id).annotation_ids}
        assert unused == {*labels.current(tx, validation=True)} != set()
    assert len(blocks.export("filled")[""]) == 24
    assert len({entry.key.split("/")[1] for entry in blocks.project.store.list("inpainting/")}) == 1


def test_another_agreement_starts_no_trainer_or_scorer(blocks):
    settings = InpaintingSettings(passes=2, agreement=0.5)
    assert len(inpaint_pool(blocks.project, settings, pytest.fail).image_ids) == 23


def test_second_run_does_only_what_is_missing(blocks):
    blocks.steps, before = replace(blocks.steps, fit=pytest.fail), blocks.export("before")
    loose = blocks.inpaint(agreement=0.5)
    assert (
        blocks.sent() == [] and blocks.inpaint(agreement=0.9).threshold.kept < loose.threshold.kept
    )

    for image_id in (3, 17):
        blocks.project.store.delete(f"{loose.results.prefix}images/{image_id}.png")
    with pytest.raises(NotFoundError, match="lost"):
        blocks.export("partial")
    blocks.inpaint(agreement=0.9)
    assert blocks.sent() == [3, 17]
    np.testing.assert_equal(blocks.export("after"), before)


def test_lost_store_is_made_again(blocks):
    shutil.rmtree(blocks.project.state / "store/inpainting")
    assert len(blocks.inpaint().image_ids) == len(blocks.sent()) == 23


def test_uncertain_blocks_are_published_once_and_their_answers_win(blocks):
    outcome = blocks.inpaint(threshold=0.3)
    offered, due = publish_uncertain(blocks.project, outcome)
    assert offered == due > 0 and publish_uncertain(blocks.project, outcome) == (0, 0)
    with blocks.project.ledger.read() as tx:
        queued = [t for t in map(Task.read, tx.execute(SELECT_TASKS)) if t.state == "queued"]
        assert len(queued) == offered == tasks.counts(tx)["queued"]
    for task in queued:
        rejected = outcome.results.get(task.image.id).kept(outcome.threshold.level) == 255
        assert all(rejected[region.slices].mean() > 0.25 for region in task.regions)
        assert task.margin is not None  # the project has not allowed whole images

    def people(name):
        return sum((origin == 1).sum() for origin in blocks.export(name)["origin"].values())

    before = people("before")
    blocks.answer()
    assert people("after") - before == sum(task.pixels for task in queued)


def test_withdrawn_work_does_not_live_on_in_machine_labels(blocks):
    with blocks.project.ledger.begin() as tx:
        review.withdraw(tx, labels.current(tx, None)[:1], "careless", blocks.project.settings)
    with pytest.raises(NotFoundError, match="withdrawn"):
        blocks.export("stale")
    assert not (blocks.project.folder / "stale").exists()


def test_unreadable_image_is_set_aside_and_a_new_one_is_filled(blocks, scenes):
    later = shutil.copytree(scenes / "val/images", blocks.project.folder / "later")
    ingest(blocks.project, str(later))
    min(later.iterdir()).unlink()
    assert len(blocks.inpaint().image_ids) == 23 + 5
    with blocks.project.ledger.read() as tx:
        assert pool.set_aside_ids(tx) == [25]


def test_export_before_any_inpainting_says_what_to_run(project, tmp_path):
    with pytest.raises(NotFoundError, match="run `cereals inpaint`"):
        export_labels(project, tmp_path / "out", inpainted=True)


@pytest.mark.parametrize(
    "wish", ["--agreement 98", "--agreement nan", "--threshold -1", "--agreement .9 --threshold .2"]
)
def test_wrong_wish_is_refused(wish):
    assert isinstance(CliRunner().invoke(app, wish.split()).exception, UsageError)
