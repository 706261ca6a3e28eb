"""Finding and opening label files, within limits."""

import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from cereals_common.errors import BadInputError, NotFoundError

MAX_FILE_BYTES = 1 << 30
MAX_ARCHIVE_BYTES = 32 << 30
MAX_ARCHIVE_FILES = 1_000_000


class BadFileError(BadInputError):
    """Bad input whose two arguments are a file and what is wrong with it."""

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.args[1]}"


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except BadFileError:
        raise
    except BadInputError as error:
        raise BadFileError(path, str(error)) from None
    except OSError as error:
        raise BadFileError(path, error.strerror or str(error)) from None
    except UnicodeDecodeError:
        raise BadFileError(path, "it is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise BadFileError(path, "it is nested too deeply for a label file") from None
    except KeyError as error:
        raise BadFileError(path, f"{error} is missing") from None
    except (
        *(ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError),
        *(yaml.YAMLError, zipfile.BadZipFile, zlib.error, RuntimeError),
    ) as error:
        raise BadFileError(path, f"it is malformed ({str(error)[:200]})") from None


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise BadInputError(f"{size:,} bytes is over the limit of {limit:,}; split it")
    return path.read_bytes()


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    return read_bytes(path, limit).decode("utf-8-sig")


def read_json(path: Path) -> Any:
    return json.loads(read_text(path))


def opening_with(
    files: Iterable[Path], suffix: str | tuple[str, ...], pattern: bytes
) -> list[Path]:
    """The files with a suffix whose first few kilobytes hold a pattern."""
    found = []
    for path in files:
        if path.name.lower().endswith(suffix):
            with reading(path), path.open("rb") as file:
                # Without its zero bytes, UTF-16 is recognised too, and so refused by name.
                if re.search(pattern, file.read(1 << 14).replace(b"\0", b"")):
                    found.append(path)
    return found


def nearest(folder: Path, *patterns: str) -> Iterator[Path]:
    """Yield the files that match a pattern in a folder, then up to two levels above it."""
    for place in [folder, *folder.parents][:3]:
        for pattern in patterns:
            yield from sorted(place.glob(pattern))


def list_files(path: Path) -> list[Path]:
    """A file itself, or those below a folder in path order, less the hidden ones."""
    if not path.exists():
        raise NotFoundError(f"{path} does not exist")
    found = [] if path.is_dir() else [str(path)]
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        real = os.path.realpath(folder)
        folders[:] = [] if real in seen else sorted(filter(_is_visible, folders))
        if real not in seen:
            found += [f"{folder}/{name}" for name in names if _is_visible(name)]
        seen.add(real)
    return [Path(name) for name in sorted(found)]


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The path itself, or for a ZIP archive a temporary folder with its content."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "unpacked", path.name)  # deep enough that `nearest` stays within
        with reading(path), _open_archive(path) as archive:
            # `zipfile` never writes more than a member declares, nor outside the folder.
            count, size = len(archive.infolist()), sum(m.file_size for m in archive.infolist())
            room = min(MAX_ARCHIVE_BYTES, shutil.disk_usage(scratch).free // 2)
            room = min(room, (100 << 20) + 100 * path.stat().st_size)
            if size > room or count > MAX_ARCHIVE_FILES:
                raise BadInputError(
                    f"it unpacks to {size:,} bytes in {count:,} files, and the limits for it are "
                    f"{room:,} and {MAX_ARCHIVE_FILES:,}; if you trust it, unpack it yourself"
                )
            for member in archive.infolist():
                member.filename = member.filename.replace("\\", "/")  # as Windows tools write
            archive.extractall(folder, archive.infolist())
        yield folder


def _open_archive(path: Path) -> zipfile.ZipFile:
    try:  # `zip` and macOS write UTF-8 names without saying so
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
