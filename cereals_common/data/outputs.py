"""Writing into a user's folder without ever replacing the user's own files."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cereals_common.data.formats.files import reading
from cereals_common.errors import UsageError

RECORD = ".cereals-written"
"""The size and time of each file that was written into its folder."""


@contextmanager
def replacing(folder: Path, names: Collection[str]) -> Iterator[None]:
    """Clear the way for files that may be written, and afterwards record those that were.

    Only what an earlier run wrote, and nobody has changed since, is removed.
    """
    record = folder / RECORD
    with reading(record):
        written = dict(json.loads(record.read_bytes())) if record.exists() else {}
    present = _stamps(folder, names)
    if own := [name for name, stamp in present.items() if written.get(name) != stamp]:
        more = f" and {len(own) - 1:,} more" * (len(own) > 1)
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
        record.write_text(json.dumps(written | _stamps(folder, names)))


def _stamps(folder: Path, names: Collection[str]) -> dict[str, str]:
    found = ((name, path.stat()) for name in names if (path := folder / name).exists())
    return {name: f"{stat.st_size} {stat.st_mtime_ns}" for name, stat in found}
