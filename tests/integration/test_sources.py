"""Sources that move or go, images that are erased, and video."""

import io
import json
import shutil
import tracemalloc

import av
import pytest
from typer.testing import CliRunner

from cereals.cli.commands.sources import app
from cereals_common.data import removal
from cereals_common.data.exporting import export_labels
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import BadInputError, NotFoundError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import files, holdout, pool
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from cereals_common.settings.rounds import ValidationSettings
from cereals_common.storage.s3 import S3Store
from cereals_common.storage.store import FolderStore, StoredObject, image_key
from tests.support.commands import as_typed, write_settings
from tests.support.drawing import save
from tests.support.importing import SIZE, block, photo, start, stored
from tests.support.labeling import Office, blanket, office, planned  # noqa: F401


def photos(folder, *names):
    for name in names:
        save(folder / f"{name}.png", photo(name))
    return folder


def selectable(project):
    with project.ledger.read() as tx:
        return [*pool.by_id(tx, pool.selectable_ids(tx)).values()]


def urls(project):
    return [source.url for source in Office(project).ask(files.listing)]


def sources(project, *arguments, typed=None):
    arguments = ["sources", *map(str, arguments), "--project", str(project.folder)]
    return CliRunner().invoke(app, arguments, input=typed)


def clip(shades, rate=10, turned=0):
    """An MP4 file with a frame of each shade, whose top-left corner is white."""
    with av.open(file := io.BytesIO(), "w", format="mp4") as video:
        stream = video.add_stream("mpeg4", rate, width=SIZE[1], height=SIZE[0])
        stream.set_display_rotation(turned)
        for shade in shades:
            pixels = photo(shade) // 2
            pixels[:8, :8] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    return file.getvalue()


def test_a_renamed_folder_is_followed_and_its_old_name_forgotten(tmp_path):
    project = start(tmp_path / "p", old := photos(tmp_path / "old", "a", "b"))
    ids = [image.id for image in selectable(project)]
    new = old.rename(tmp_path / "new")

    assert ingest(project, str(new)).moved == {str(old): 2}
    assert [image.id for image in selectable(project)] == ids and urls(project) == [str(new)]
    assert (project.load(selectable(project)[0]) == photo("a")).all()


def test_a_renamed_project_that_holds_its_images_goes_on(tmp_path):
    start(tmp_path / "p", photos(tmp_path / "p/photos", "a")).ledger.engine.dispose()
    project = Project.open((tmp_path / "p").rename(tmp_path / "q"))
    ingest(project, str(tmp_path / "q/photos"))
    assert (project.load(selectable(project)[0]) == photo("a")).all()


def test_a_copy_takes_over_only_once_the_original_has_gone(tmp_path):
    project = start(tmp_path / "p", old := photos(tmp_path / "old", "a", "b"))
    new = photos(tmp_path / "new", "a")
    assert ingest(project, str(new), retry=True).moved == {}
    shutil.rmtree(old)

    assert ingest(project, str(new), retry=True).moved == {str(old): 1}
    listed = json.loads(sources(project, "list", "--json").stdout)
    assert [(row["images"], row["missing"]) for row in listed] == [(1, True), (1, False)]


def test_a_removed_source_leaves_its_labels_and_can_come_back(tmp_path):
    project = start(tmp_path / "p", one := photos(tmp_path / "one", "a", "b"))
    ingest(project, str(two := photos(tmp_path / "two", "b", "c")))
    import_labels(project, save(tmp_path / "masks/a.png", block(1)))

    assert "1 image left the pool" in sources(project, "remove", one).stdout
    assert [image.uri for image in selectable(project)] == [f"{two}/b.png", f"{two}/c.png"]
    assert urls(project) == [str(two)] and export_labels(project, tmp_path / "out") == 1
    assert isinstance(sources(project, "remove", tmp_path).exception, NotFoundError)
    ingest(project, str(one))
    assert len(selectable(project)) == 3


def test_a_source_in_the_settings_is_not_removed_behind_their_back(tmp_path):
    write_settings(tmp_path, sources={"camera": {"url": "photos"}})
    project = Project.create(tmp_path, [("a", None)])
    with pytest.raises(UsageError, match=r"sources\.camera"):
        removal.remove(project, str(tmp_path / "photos"))


def test_an_erased_image_loses_its_copies_labels_and_tasks_but_not_its_charge(
    office,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr("cereals_common.data.pictures._HUGE_PIXELS", 0)
    office.open().publish([planned(Region(0, 0, 16, 16)), planned(Region(50, 50, 66, 66))])
    vendor, project, image = office.vendor(), office.project, office.ask(pool.get, 1)
    vendor.submit(vendor.lease(1).tasks[0], [blanket(2)])
    project.keep(image)
    [tiles] = project.store.list("tiles/")
    cached = save(project.cache_dir / f"encoder/{image.sha256}-0-0.safetensors", "")
    project.store.put(inpainted := "inpainting/1/images/1.png", b"")

    assert removal.erase(project, office.ask(files.images_at, image.uri)) == 1
    assert not (cached.exists() or project.store.exists(image_key(image.sha256)))
    assert not (project.store.exists(inpainted) or project.store.exists(tiles.key))
    assert (office.counts(), stored(project)) == ({"done": 1, "withdrawn": 1}, {})
    assert (office.rows(work.charges), office.rows(work.patches)) == (1, 0)

    again = shutil.copytree(urls(project)[0], tmp_path / "again")
    for folder in (urls(project)[0], str(again)):
        assert ingest(project, folder, retry=True).new == 0
    assert image.id not in [each.id for each in selectable(project)]
    with pytest.raises(BadInputError):
        project.read(office.ask(pool.get, 1))


def test_erasing_a_folder_spares_one_whose_name_begins_alike(tmp_path):
    project = start(tmp_path / "p", photos(tmp_path / "s", "a_/1", "a_b/2", "A_/3"))
    assert sources(project, "erase", tmp_path / "s/a_", typed="n\n").exit_code == 1
    assert "Erased 1 image" in sources(project, "erase", tmp_path / "s/a_", typed="y\n").stdout
    assert (
        "2 images erased" in sources(project, "remove", tmp_path / "s", "--erase", "--yes").stdout
    )


def test_video_gives_upright_frames_at_a_rate_and_exports_name_them(tmp_path):
    save(tmp_path / "v/drive.mp4", clip(range(25), turned=-90))
    save(tmp_path / "v/cut.mp4", clip(range(5))[:300])
    save(tmp_path / "v/list.mp4", "ffconcat version 1.0\nfile drive.mp4\n")
    project = Project.create(tmp_path / "p", [(name, None) for name in "ab"])

    def frames(**options):
        found = ingest(project, str(tmp_path / "v"), **options)
        return found, sorted(int(image.uri[-10:-4]) for image in selectable(project))

    found, numbers = frames()
    assert ({*found.set_aside}, numbers) == ({"cut.mp4", "list.mp4"}, [0, 10, 20])
    assert frames(fps=2)[1] == [0, 5, 10, 15, 20]
    found, numbers = frames()
    assert (found.unchanged, found.new, found.duplicates, len(numbers)) == (3, 0, 0, 5)
    pixels = project.load(selectable(project)[0])
    assert pixels.shape[:2] == SIZE[::-1] and pixels[:6, -6:].min() > 200

    import_labels(project, save(tmp_path / "m/drive.mp4/000010.png", block(1).T).parents[1])
    export_labels(project, tmp_path / "out")
    assert (tmp_path / "out/drive.mp4/000010.png").exists()
    assert "Erased 5" in sources(project, "erase", tmp_path / "v/drive.mp4", "--yes").stdout
    assert frames(fps=1)[1] == [] and not [*project.store.list("images/")]


@pytest.mark.parametrize(
    ("clips", "group", "left"), [(2, "auto", 8), (3, "none", 16), (1, "auto", 7)]
)
def test_a_clip_is_one_validation_group_unless_it_is_the_only_one(tmp_path, clips, group, left):
    for n in range(clips):
        save(tmp_path / f"v/{n}.mp4", clip(range(8 * n, 8 * n + 8), rate=1))
    project, settings = start(tmp_path / "p", tmp_path / "v"), ValidationSettings(group=group)
    with project.ledger.begin() as tx:
        chosen = holdout.choose(tx, range(1, 8 * clips + 1), 1, settings, seed=0, avoid=[])
        holdout.hold_out(tx, chosen, settings)
    assert len(selectable(project)) == left


def test_video_is_read_from_a_bucket(tmp_path, s3):
    S3Store(s3.url, s3).put("day 1/drive.mp4", clip(range(15)))
    write_settings(tmp_path, sources={"camera": as_typed(s3)})
    project = Project.create(tmp_path, [("a", None)])
    assert ingest(project, s3.url).new == 2
    assert project.load(selectable(project)[1]).shape == (*SIZE, 3)


def test_a_rescan_holds_a_few_bytes_for_each_file(tmp_path, monkeypatch):
    project = start(tmp_path / "p", folder := photos(tmp_path / "s", "a"))
    [source], listing = Office(project).ask(files.listing), FolderStore.list

    def peak(first, count):
        bad = [files.File(f"{n}.png", "1 0.0", "no image") for n in range(first, count)]
        Office(project).do(files.register, source, bad)

        def longer(store, prefix):
            yield from listing(store, prefix)
            yield from (StoredObject(f"{n}.png", 1, 0.0) for n in range(count))

        monkeypatch.setattr(FolderStore, "list", longer)
        tracemalloc.start()
        assert ingest(project, str(folder)).unchanged == count + 1
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    small, large = peak(0, 20_000), peak(20_000, 40_000)
    assert (large - small) / 20_000 < 32
