"""Trying everything that a round depends on."""

import shutil
import uuid
from collections.abc import Callable
from functools import partial

from cereals.scorer_client import ScorerClient
from cereals.selector_client import SelectorClient
from cereals_common.errors import CerealsError
from cereals_common.ledger import files, models, pool, tasks
from cereals_common.project import Project
from cereals_common.selection.search import Query
from cereals_common.storage.store import image_key

_LEAST_FREE_BYTES = 2**30
_WAKING_SECONDS = 900


def check_all(project: Project) -> dict[str, str | None]:
    """Try each dependency, and return by its name what is wrong with it, or None."""
    settings = project.settings
    problems = {
        "ledger": _problem(lambda: _check_ledger(project)),
        "store": _problem(lambda: _check_store(project)),
    }
    checks: dict[str, Callable[[], object]] = {"disk": partial(_check_disk, project)}
    if not problems["ledger"]:
        with project.ledger.read() as tx:
            checks |= {
                f"source {s.url}": partial(_check_source, project, s.url) for s in files.listing(tx)
            }
        if not problems["store"]:
            checks["ledger and store agree"] = partial(_check_stored_files, project)
    if url := settings.scorer.url:
        scorer = ScorerClient(url, project.internal_token, wait_seconds=_WAKING_SECONDS)
        checks["scorer"] = lambda: scorer.embed(None, [])
    if address := settings.selector.address:
        selector = SelectorClient(address, project.internal_token)
        query = Query(fusion="information", region_size=8, count=1)
        checks["selector"] = lambda: selector.find_candidates([], query, {})
    return problems | {name: _problem(check) for name, check in checks.items()}


def _problem(check: Callable[[], object]) -> str | None:
    try:
        check()
    except (CerealsError, OSError) as error:
        return str(error)
    return None


def _check_ledger(project: Project) -> None:
    with project.ledger.begin() as tx:
        pool.count(tx)


def _check_store(project: Project) -> None:
    key = f"doctor/{uuid.uuid4().hex}"
    project.store.put(key, b"doctor")
    project.store.get(key)
    project.store.delete(key)


def _check_disk(project: Project) -> None:
    place = next(path for path in (project.cache_dir, *project.cache_dir.parents) if path.exists())
    if (free := shutil.disk_usage(place).free) < _LEAST_FREE_BYTES:
        raise CerealsError(f"{place} has only {free // 2**20} MB free")


def _check_source(project: Project, url: str) -> None:
    if next(project.source(url).list(""), None) is None:
        raise CerealsError("it is missing or empty")


def _check_stored_files(project: Project) -> None:
    with project.ledger.read() as tx:
        images, model = pool.by_id(tx, tasks.bought(tx)).values(), models.current(tx)
    kept = {entry.key for entry in project.store.list("images/")}
    if lost := [image.uri for image in images if image_key(image.sha256) not in kept]:
        raise CerealsError(
            f"the store lacks its copy of {len(lost)} labelled or published images, such as "
            f"{lost[0]}; restore its images/ prefix from a backup"
        )
    if model and not project.store.exists(model.key or ""):
        raise CerealsError("the store lacks the current model; the next round trains it again")
