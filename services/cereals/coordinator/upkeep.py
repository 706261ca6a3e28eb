"""What keeps a project in order between rounds: new images in, old maps and models out."""

import logging
from collections.abc import Callable

from cereals_common.data.ingest import ingest, source_url
from cereals_common.errors import CerealsError, UnavailableError
from cereals_common.ledger import files, models, rounds
from cereals_common.project import Project

log = logging.getLogger(__name__)
_FILES_PER_REPORT = 500


def rescan(project: Project, report: Callable[[int, int], None] = lambda done, total: None) -> int:
    """Ingest what is new in every source, and count the files. A missing one changes nothing."""
    listed = 0

    def progress(done: int, total: int) -> None:
        if done % _FILES_PER_REPORT == 0:
            report(done, total)

    for url, every in _sources(project).items():
        if url not in _sources(project):  # it was removed while the others were read
            continue
        try:
            found = ingest(project, url, every, report=progress)
        except UnavailableError:
            raise
        except CerealsError as error:
            log.warning("%s", error)
            continue
        listed += found.listed
        if found.new or found.set_aside:
            log.info("%s: %d new images, %d set aside", url, found.new, len(found.set_aside))
    return listed


def all_ingested(project: Project) -> bool:
    """Whether every source has been ingested before. It waits for an ingest that is under way."""
    with project.ledger.exclusive("ingest"), project.ledger.read() as tx:
        known = {source.url for source in files.listing(tx)}
    return known >= _sources(project).keys()


def _sources(project: Project) -> dict[str, int]:
    """Each source's URL, ingested or in the settings, with its step between the images taken."""
    with project.ledger.read() as tx:
        known = {source.url: source.every for source in files.listing(tx)}
    declared = project.settings.sources.values()
    return known | {source_url(source.url, project.folder): source.every for source in declared}


def delete_old(project: Project) -> None:
    """Delete the maps, models and checkpoints that the retention setting does not keep."""
    with project.ledger.begin() as tx:
        published, trained = rounds.published_count(tx), models.history(tx)
        oldest_kept = published - project.settings.retention.rounds + 1
        for number in rounds.numbers_with_shards(tx):
            if number < oldest_kept:
                rounds.drop_shards(tx, number)
        needed = {r.model_id for r in rounds.history(tx) if r.number >= oldest_kept}
        needed |= {model.id for model in (models.current(tx), *trained[-1:]) if model}
    newest = trained[-1].id if trained else 0
    expired: dict[str, Callable[[int], bool]] = {
        "maps/": lambda number: number < oldest_kept,
        "models/": lambda model_id: model_id <= newest and model_id not in needed,
        "checkpoints/": lambda model_id: model_id <= newest,
    }
    for prefix, is_expired in expired.items():
        for entry in [*project.store.list(prefix)]:
            owner = entry.key.split("/")[1]
            if owner.isdigit() and is_expired(int(owner)):
                project.store.delete(entry.key)
