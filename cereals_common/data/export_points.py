"""Writing the answers to questions as a table of points."""

import csv
from pathlib import Path

from cereals_common.data.outputs import distinct_names, replacing, spreadsheet_text
from cereals_common.ledger import classes, imports, labels
from cereals_common.project import Project
from cereals_common.records import NO_LABEL

FILE = "points.csv"


def export_points(project: Project, folder: Path, outdated: bool = False) -> int:
    """Write a row for each accepted answer, and return how many there are."""
    with project.ledger.read() as tx:
        names, paths = classes.names(tx), imports.image_paths(tx)
        images = dict(zip(paths, distinct_names([*paths.values()]), strict=True))
        rows = [
            (
                spreadsheet_text(images[answer.image.id]),
                answer.x,
                answer.y,
                answer.class_id,
                "" if answer.class_id == NO_LABEL else spreadsheet_text(names[answer.class_id]),
                split,
                answer.weight,
            )
            for split in ("train", "val")
            for answer in labels.answers(tx, labels.current(tx, split == "val"), outdated=outdated)
        ]
    # The byte order mark tells a spreadsheet that it is UTF-8.
    with (
        replacing(folder, [FILE]),
        (folder / FILE).open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(("image", "x", "y", "class_id", "class", "split", "weight"))
        writer.writerows(rows)
    return len(rows)
