"""Naming the files that go into a user's folder, and never replacing the user's own."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cereals_common.data.formats.files import reading
from cereals_common.errors import UsageError

RECORD = ".cereals-written"
"""The size and time of each file that was written into its folder."""
_EXTENSION = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp)$", re.IGNORECASE)


def mask_paths(images: Sequence[tuple[str, str]]) -> list[str]:
    """Where the mask of each (source, path below it) goes: the path, ending in `.png`.

    Images that would collide keep their extension, below as much of their source as differs.
    """
    return [f"{name}.png" for name in distinct_names(images, extension=False)]


def distinct_names(images: Sequence[tuple[str, str]], extension: bool = True) -> list[str]:
    """A relative name for each (source, path below it), distinct even where case is ignored."""
    sources = {source: [p for p in source.split("/") if p.strip(".")] for source, _ in images}
    paths = ["/".join(p for p in path.split("/") if p.strip(".")) for _, path in images]
    names = paths.copy() if extension else [_EXTENSION.sub("", path) for path in paths]
    for depth in range(1, max(map(len, sources.values()), default=0) + 2):
        uses = Counter(name.lower() for name in names)
        for index, (source, _) in enumerate(images):
            if uses[names[index].lower()] > 1:
                names[index] = "/".join([*sources[source][-depth:], paths[index]])
    return names


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet could read as a formula."""
    return text if not text or text[0].isalnum() else f"'{text}"


@contextmanager
def replacing(folder: Path, names: Collection[str]) -> Iterator[None]:
    """A context for writing these files, which refuses to overwrite any of the user's own.

    Only what an earlier run wrote, and nobody has changed since, is removed first.
    """
    written, present = written_before(folder), _stamps(folder, names)
    if own := [name for name, stamp in present.items() if written.get(name) != stamp]:
        more = f" and {len(own) - 1:,} more" if len(own) > 1 else ""
        raise UsageError(
            f"this would overwrite {folder / own[0]}{more}, which CEREALS did not write or which "
            "changed since; name another folder"
        )
    if folder.is_file():
        raise UsageError(f"{folder} is a file; name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name in present:
        (folder / name).unlink()
    try:
        yield
    finally:
        (folder / RECORD).write_text(json.dumps(written | _stamps(folder, names)))


def written_before(folder: Path) -> dict[str, str]:
    """The files that earlier runs wrote into a folder, each with its size and time then."""
    record = folder / RECORD
    with reading(record):
        return dict(json.loads(record.read_bytes())) if record.exists() else {}


def _stamps(folder: Path, names: Collection[str]) -> dict[str, str]:
    found = ((name, path.stat()) for name in names if (path := folder / name).exists())
    return {name: f"{stat.st_size} {stat.st_mtime_ns}" for name, stat in found}
