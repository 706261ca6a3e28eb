"""`cereals sources`: where the pool's images come from, and taking them out again."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, say
from cereals_common.errors import NotFoundError
from cereals_common.report.figures import plural

app = typer.Typer()
sources_app = typer.Typer(no_args_is_help=True)
app.add_typer(sources_app, name="sources", help="List or remove sources, or erase images.")

Yes = Annotated[bool, typer.Option("--yes", help="Erase without asking.")]


@sources_app.command("list")
def list_sources(project: ProjectDir = Path(), as_json: JsonFlag = False) -> None:
    """Show each source, its images in the pool, and how it is read."""
    from cereals_common.data import sources
    from cereals_common.ledger import files
    from cereals_common.project import Project

    opened, rows = Project.open(project), list[dict[str, Any]]()
    with opened.ledger.read() as tx:
        listing, counts = files.listing(tx), files.image_counts(tx)
    for source in listing:
        saved = sources.load(opened, source.url) or sources.Saved()
        options = {"every": source.every if source.every > 1 else None, "fps": saved.fps}
        patterns = {"labels": saved.layout.labels or None, "images": saved.layout.images or None}
        given = {name: value for name, value in (options | patterns).items() if value is not None}
        missing = not (source.url.startswith("s3://") or Path(source.url).is_dir())
        count = counts.get(source.id, 0)
        rows.append({"url": source.url, "images": count, "missing": missing, "options": given})
    if as_json:
        print_json(rows)
        return
    print_table(
        ["source", "images", "read with"],
        [
            (
                f"{row['url']}{' (missing)' if row['missing'] else ''}",
                f"{row['images']:,}",
                " ".join(f"--{name} {value!r}" for name, value in row["options"].items()) or None,
            )
            for row in rows
        ],
    )


@sources_app.command()
def remove(
    source: Annotated[str, typer.Argument(help="A folder or prefix, as `sources list` shows it.")],
    erasing: Annotated[
        bool, typer.Option("--erase", help="Erase its images too, as `sources erase` does.")
    ] = False,
    yes: Yes = False,
    project: ProjectDir = Path(),
) -> None:
    """Stop reading a source. Its images leave the pool, and keep their labels."""
    from cereals_common.data import removal, sources
    from cereals_common.project import Project

    opened, url = Project.open(project), sources.source_url(source, Path())
    if erasing and not yes:
        typer.confirm("Erase this source's images and their labels for good?", abort=True)
    images, tasks = removal.remove(opened, url, erasing)
    fate = "erased" if erasing else "left the pool"
    say(f"Removed {url}: {plural(images, 'image')} {fate}, {plural(tasks, 'open task')} withdrawn.")


@sources_app.command()
def erase(
    paths: Annotated[
        list[str], typer.Argument(help="Image files, videos or folders, as they were ingested.")
    ],
    yes: Yes = False,
    project: ProjectDir = Path(),
) -> None:
    """Erase images for good, with their labels and stored copies. Charges and your files stay."""
    from cereals_common.data import removal, sources
    from cereals_common.ledger import files
    from cereals_common.project import Project

    opened, image_ids = Project.open(project), set()
    for url in (sources.source_url(path, Path()) for path in paths):
        with opened.ledger.read() as tx:
            if not (found := files.images_at(tx, url)):
                raise NotFoundError(f"no image of the pool is at {url}; nothing was erased")
        image_ids.update(found)
    images = plural(len(image_ids), "image")
    if not yes:
        typer.confirm(f"Erase {images} with any labels, for good?", abort=True)
    tasks = removal.erase(opened, image_ids)
    say(
        f"Erased {images}, and withdrew {plural(tasks, 'open task')}. Your own files are untouched."
    )
