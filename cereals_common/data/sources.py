"""Sources' URLs, and the layouts that are saved for them and for imports."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cereals_common.data.layout import Layout
from cereals_common.project import Project


class Patterns(NamedTuple):
    """The patterns that a user gives a command. None keeps the saved one, and "" drops it."""

    labels: str | None = None
    images: str | None = None


AS_SAVED = Patterns()


@dataclass(frozen=True)
class Saved:
    """How a folder was read, which rescans and later commands repeat."""

    layout: Layout = field(default_factory=Layout)
    fps: float | None = None


def source_url(given: str, relative_to: Path) -> str:
    """Normalise a folder or an S3 prefix to the URL under which its source is registered."""
    if given.startswith("s3://"):
        return given.rstrip("/")
    return str((relative_to / Path(given).expanduser()).resolve())


def load(project: Project, name: str) -> Saved | None:
    """Return what was saved for a source's URL, or for "labels:" and the path of an import."""
    if not project.store.exists(layout_key(name)):
        return None
    saved = json.loads(project.store.get(layout_key(name)))
    return Saved(Layout(**saved["layout"]), saved["fps"])


def save(project: Project, name: str, saved: Saved) -> None:
    """Keep a folder's layout in the store, for `load`."""
    project.store.put(layout_key(name), json.dumps({"of": name} | asdict(saved)).encode())


def fresh_layout(project: Project, saved: Saved | None, patterns: Patterns) -> Layout:
    """Start a layout from the patterns given, or else those saved, or else the settings'."""
    before, settings = (saved or Saved()).layout, project.settings.labels
    labels, images = patterns
    return Layout(
        (before.labels if labels is None else labels) or settings.pattern,
        (before.images if images is None else images) or settings.image_pattern,
    )


def import_layout(project: Project, path: Path, patterns: Patterns) -> Layout:
    """Start an import's layout, with the patterns of the path's last import or of its ingest."""
    saved = load(project, f"labels:{path}") or load(project, str(path))
    return fresh_layout(project, saved, patterns)


def save_import_layout(project: Project, path: Path, layout: Layout) -> None:
    """Keep the layout with which a path was imported."""
    save(project, f"labels:{path}", Saved(without_settings(project, layout)))


def without_settings(project: Project, layout: Layout) -> Layout:
    """Drop the patterns that came from the settings, so that a change there takes effect."""
    settings = project.settings.labels
    return replace(
        layout,
        labels="" if layout.labels == settings.pattern else layout.labels,
        images="" if layout.images == settings.image_pattern else layout.images,
    )


def layout_key(name: str) -> str:
    """Return the key in the store of a saved layout."""
    return f"layouts/{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}.json"
