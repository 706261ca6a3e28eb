"""Other people's files, as they are downloaded."""

from tests.support.commands import cereals, status_of, write_settings
from tests.support.drawing import DUBAI_COLOURS, save
from tests.support.watched import Watched


def test_dubai_goes_from_download_to_a_finished_round_with_a_colour_map(shared, tmp_path):
    download = shared / "data/dubai-as-published"
    write_settings(tmp_path, labels={"colours": DUBAI_COLOURS})
    classes = save(tmp_path / "classes.txt", "\n".join(filter(None, DUBAI_COLOURS.values())))
    cereals("init", tmp_path, "--classes", classes)
    assert "Left out 27 files" in cereals("ingest", download, cwd=tmp_path)
    cereals("import", download / "Tile 2", "--validation", cwd=tmp_path)
    with Watched(tmp_path, "run", "--rounds", 1, "--robot", download) as run:
        run.finish()
    status = status_of(tmp_path)
    assert (status["images"], status["rounds"], status["tasks"]["skipped"]) == (27, 1, 0)
    assert status["tasks"]["done"] > 0 and status["clicks"] > 0
