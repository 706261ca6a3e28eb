"""Taking sources and images out of a project."""

from collections.abc import Collection

from cereals_common.data.pictures import erase_tiles
from cereals_common.data.sources import layout_key, source_url
from cereals_common.data.words import CONTACT_SHEET
from cereals_common.errors import UsageError
from cereals_common.inpainting.results import InpaintingResults
from cereals_common.learning import index
from cereals_common.ledger import files, pool, tasks
from cereals_common.project import Project
from cereals_common.storage.store import image_key


def remove(project: Project, url: str, erasing: bool = False) -> tuple[int, int]:
    """Stop reading a source. Returns how many images left the pool, and how many open tasks.

    Images that another source holds too stay. The others keep their labels, unless `erasing`.
    """
    for name, declared in project.settings.sources.items():
        if source_url(declared.url, project.folder) == url:
            raise UsageError(f"the settings would add {url} again; first delete sources.{name}")
    with project.ledger.exclusive("ingest"), project.ledger.begin() as tx:
        left = files.remove_source(tx, url)
        withdrawn = tasks.withdraw_images(tx, left)
    project.store.delete(layout_key(url))
    if erasing:
        erase(project, left)
    return len(left), withdrawn


def erase(project: Project, image_ids: Collection[int]) -> int:
    """Erase images for good, with their labels and stored copies; returns the tasks withdrawn.

    The ledger keeps each one's hash, so that no source brings it back, and its charges.
    """
    with project.ledger.exclusive("ingest"), project.ledger.exclusive("import"):
        with project.ledger.begin() as tx:
            hashes = {image.sha256 for image in pool.by_id(tx, image_ids).values()}
            withdrawn = tasks.withdraw_images(tx, image_ids)
            files.erase(tx, image_ids)
        for sha256 in hashes:
            project.store.delete(image_key(sha256))
    erase_tiles(project.store, hashes)
    index.erase(project.store, {*image_ids})
    for model in {entry.key.split("/")[1] for entry in project.store.list("inpainting/")}:
        for image_id in image_ids:
            InpaintingResults(project.store, int(model)).delete(image_id)
    for cached in project.cache_dir.glob("*/*"):
        if cached.name[:64] in hashes:
            cached.unlink(missing_ok=True)
    (project.folder / CONTACT_SHEET).unlink(missing_ok=True)
    return withdrawn
