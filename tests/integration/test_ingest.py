import errno
import io
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from cereals_common.data.ingest import ingest
from cereals_common.errors import BadInputError, UnavailableError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import holdout, pool, tasks
from cereals_common.project import Project
from cereals_common.settings.rounds import ValidationSettings
from cereals_common.storage.s3 import S3Store
from cereals_common.storage.store import FolderStore
from tests.support.commands import as_typed, write_settings
from tests.support.labeling import planned
from tests.support.servers import free_port


def picture(seed, noise=0, format="PNG"):
    pixels = np.random.default_rng(seed).integers(20, 235, (12, 16, 3)).repeat(4, 0).repeat(4, 1)
    pixels += np.random.default_rng(noise).integers(-2, 3, pixels.shape) * bool(noise)
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, format)
    return file.getvalue()


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def selectable(project):
    with project.ledger.read() as tx:
        return [*pool.by_id(tx, pool.selectable_ids(tx)).values()]


def test_duplicates_count_once_and_bad_files_are_set_aside_with_reasons(project, source):
    jpeg = picture(2, format="JPEG")
    good = {"a.png": picture(1), "a.JPG": jpeg, "deep/a.png": picture(3), "copy.png": picture(1)}
    bad = {"cut.jpg": jpeg[: len(jpeg) // 2], "empty.png": b"", "text.png": b"not an image"}
    ignored = {"notes.txt": b"hello", "._a.png": b"macOS", "masks/a.png": picture(4)}
    write(source, good | bad | ignored | {os.fsdecode(b"caf\xe9.png"): picture(5)})

    found = ingest(project, str(source))

    assert (found.new, found.duplicates, found.masks) == (3, 1, ["masks/a.png"])
    assert set(found.set_aside) == {*bad, "caf\\xe9.png"} and all(found.set_aside.values())
    with project.ledger.read() as tx:
        assert (pool.count(tx), pool.set_aside_count(tx)) == (3, 4)


def test_a_rescan_reads_only_what_has_changed(project, source):
    write(source, {"a.png": picture(1), "b.png": picture(2), "late.png": b""})
    ingest(project, str(source))
    write(source, {"c.png": picture(3), "late.png": picture(4)})

    read = []
    found = ingest(project, str(source), report=lambda done, total: read.append(total))

    assert (found.new, found.unchanged, read) == (2, 2, [2, 2])
    with project.ledger.read() as tx:
        assert pool.set_aside_count(tx) == 0


def test_an_image_follows_its_file_and_old_labels_never_meet_new_pixels(project, source):
    write(source, {"moved.png": picture(1), "overwritten.png": picture(2)})
    ingest(project, str(source))
    moved, overwritten = selectable(project)
    (source / "moved.png").rename(source / "there.png")
    write(source, {"overwritten.png": picture(3)})
    with pytest.raises(BadInputError, match="overwritten"):
        project.load(overwritten)

    ingest(project, str(source))

    found, new = selectable(project)
    assert (found.id, found.uri) == (moved.id, f"{source}/there.png")
    assert new.id != overwritten.id and project.read(new) == picture(3)


def test_every_nth_frame_is_counted_in_each_folder(project, source):
    write(source, {f"{clip}/{n}.png": picture(20 * clip + n) for clip in (1, 2) for n in range(12)})
    ingest(project, str(source), every=5)

    taken = {image.uri.removeprefix(f"{source}/") for image in selectable(project)}
    assert taken == {f"{clip}/{n}.png" for clip in (1, 2) for n in (0, 5, 10)}


def test_frames_that_were_taken_stay_when_others_come_and_go(project, source):
    def taken(every):
        ingest(project, str(source), every)
        return sorted(int(image.uri.rpartition("/")[2][:-4]) for image in selectable(project))

    write(source, {f"{n}.png": picture(n) for n in range(13)})
    assert taken(5) == [0, 5, 10]
    for n in (0, 1, 7):
        (source / f"{n}.png").unlink()
    write(source, {f"{n}.png": picture(n) for n in range(13, 18)})
    assert taken(5) == taken(5) == [5, 10, 15]
    assert taken(10) == [2, 13]


def test_linked_folders_are_followed_once(project, source, tmp_path):
    write(tmp_path, {"elsewhere/a.png": picture(1), "source/b.png": picture(2)})
    (source / "link").symlink_to(tmp_path / "elsewhere")
    (source / "loop").symlink_to(source)
    (source / "itself.png").symlink_to(source / "itself.png")

    found = ingest(project, str(source))
    assert (found.new, found.duplicates) == (2, 0)


def test_a_bucket_is_read_with_its_own_credentials(tmp_path, s3):
    files = {"a b+c%20é.png": picture(1), "a b c é.png": picture(2)}
    for name, data in files.items():
        S3Store(s3.url, s3).put(f"clip/{name}", data)
    write_settings(tmp_path, sources={"camera": as_typed(s3)})
    project = Project.create(tmp_path, [("a", None)])

    assert ingest(project, s3.url).new == 2
    assert {i.uri.rpartition("/")[2]: project.read(i) for i in selectable(project)} == files
    assert ingest(project, s3.url).unchanged == 2

    write_settings(tmp_path, sources={"camera": as_typed(s3) | {"access_key": "revoked"}})
    with pytest.raises(UsageError, match="InvalidAccessKeyId"):  # which sets no image aside
        Project.open(tmp_path).read(selectable(project)[0])


def test_a_kept_image_outlives_its_source(project, source):
    write(source, {"a.png": picture(1)})
    ingest(project, str(source))
    [image] = selectable(project)
    project.keep(image)
    shutil.rmtree(source)

    assert project.read(image) == picture(1)


@pytest.mark.parametrize(
    ("group", "name"),
    [("auto", "clip{}/{}.png"), ("folder", "clip{}/{}.png"), (r"clip\d+", "clip{}_{}.png")],
)
def test_a_clip_stays_on_one_side_of_the_split(tmp_path, source, group, name):
    write_settings(tmp_path, validation={"group": group})
    project, settings = Project.create(tmp_path, [("a", None)]), ValidationSettings(group=group)
    write(source, {name.format(c, n): picture(9 * c + n) for c in range(8) for n in range(4)})
    ingest(project, str(source))
    with project.ledger.begin() as tx:
        chosen = holdout.choose(tx, range(1, 33), 3, settings, seed=0, avoid=[1])
        holdout.hold_out(tx, chosen, settings)
    held = {(image_id - 1) // 4 for image_id in chosen}
    write(source, {name.format(c, "later"): picture(100 + c) for c in range(8)})
    ingest(project, str(source))

    assert len(chosen) == 3 and 0 not in held and len(held) <= 2
    clips = [int(image.uri.rpartition("clip")[2][0]) for image in selectable(project)]
    assert sorted(clips) == sorted([*set(range(8)) - held] * 5)


def test_in_one_folder_only_near_duplicates_are_held_out(project, source):
    copies = {f"a{n}.png": picture(0, noise=n) for n in range(4)}
    write(source, copies | {f"b{n}.png": picture(n) for n in range(1, 9)})
    ingest(project, str(source))
    with project.ledger.begin() as tx:
        assert holdout.hold_out(tx, [1], ValidationSettings()) == 3
    assert len(selectable(project)) == 8


def test_a_file_that_could_not_be_read_is_tried_again_by_a_rescan(project, source, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    write(source, {"a.png": picture(1), "text.png": b"not an image", "masks/a.png": b""})
    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "get", fail)
        assert "Input/output error" in ingest(project, str(source)).set_aside["a.png"]
    assert ingest(project, str(source)).new == 1

    [image] = selectable(project)
    away = source.rename(source.with_name("unmounted"))
    with pytest.raises(BadInputError) as caught:
        project.read(image)
    with project.ledger.begin() as tx:
        pool.set_aside(tx, {image.id: str(caught.value)})
    away.rename(source)

    assert ingest(project, str(source)).unchanged == 1, "what is no image is not read again"
    assert selectable(project) == [image]


def test_a_kept_image_is_served_while_its_bucket_is_down(tmp_path, source):
    down = {"url": "s3://camera", "endpoint": f"http://127.0.0.1:{free_port()}"}
    write_settings(tmp_path, sources={"camera": down})
    project = Project.create(tmp_path, [("a", None)])
    write(source, {"a.png": picture(1), "b.png": picture(2)})
    ingest(project, str(source))
    kept, other = selectable(project)
    project.keep(kept)

    assert project.read(replace(kept, uri="s3://camera/a.png")) == picture(1)
    with pytest.raises(UnavailableError):
        project.read(replace(other, uri="s3://camera/b.png"))


def test_a_folder_that_is_being_labelled_stays_in_a_pool_that_outgrows_it(project, source):
    write(source, {f"first/{n}.png": picture(n) for n in range(4)})
    ingest(project, str(source))
    with project.ledger.begin() as tx:
        holdout.hold_out(tx, [1], ValidationSettings())
        tasks.publish(tx, [planned(Region(0, 0, 8, 8), image=2)], project.settings, 1)
    write(source, {f"second/{n}.png": picture(n) for n in range(4, 12)})
    ingest(project, str(source))

    assert len(selectable(project)) == 11


def test_a_token_file_that_a_full_disk_left_empty_is_filled(project):
    (project.state / "internal-token").touch()
    assert len(project.internal_token) > 16
    assert Project.open(project.folder).internal_token == project.internal_token
