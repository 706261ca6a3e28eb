"""Options and output of the commands that work out a folder's layout."""

from collections.abc import Mapping
from itertools import islice
from typing import Annotated

import typer

from cereals_common.report.figures import plural

_SHOWN = 6

LabelPattern = Annotated[
    str | None,
    typer.Option(
        "--labels",
        metavar="PATTERN",
        help="Which files are labels, such as 'masks/{stem}_gt.png' or '{class}/{stem}.png'. "
        "It is saved for this path, until '' is given.",
    ),
]
ImagePattern = Annotated[
    str | None,
    typer.Option(
        "--images",
        metavar="PATTERN",
        help="Which files are images, such as 'photos/{stem}.jpg', or '*' for all. "
        "It is saved for this path, until '' is given.",
    ),
]


def counted(counts: Mapping[str, int]) -> str:
    """Format counts by kind, such as ".json (3), .txt (1)", naming only the first few kinds."""
    shown = [f"{kind} ({count:,})" for kind, count in islice(counts.items(), _SHOWN)]
    rest = sum([*counts.values()][_SHOWN:])
    return ", ".join([*shown, f"others ({rest:,})"] if rest else shown)


def passed_over(counts: Mapping[str, int]) -> str:
    """Word the count of the files that a command had no use for."""
    return f"Passed over {plural(sum(counts.values()), 'other file')}: {counted(counts)}."
