"""How good the model is and what more would buy, as `status` prints them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cereals.cli.terminal import print_table, say
from cereals_common.report.figures import gain, hours, score

if TYPE_CHECKING:
    from cereals_common.ledger.status import Status

_NAMED = 3
_WIDEST_MATRIX = 24


def model_lines(now: "Status") -> Iterator[tuple[str, str]]:
    """Yield each line about the model, with its heading."""
    from cereals_common.settings.money import describe

    if now.miou is None:
        return
    yield "Model", f"mIoU {score(now.miou, now.miou_interval)}"
    weakest = sorted((c for c in now.classes if c.iou is not None), key=lambda c: c.iou or 0)
    yield (
        "Weakest",
        ", ".join(f"{c.name} {score(c.iou, c.iou_interval, 0)}" for c in weakest[:_NAMED]),
    )
    if mixed := now.mix_ups[:_NAMED]:
        yield "Errors", ", ".join(f"{m.share:.0%} of {m.true} as {m.predicted}" for m in mixed)
    if worst := now.worst_images[:_NAMED]:
        yield "Worst", ", ".join(f"{each.path} ({each.wrong:.0%} wrong)" for each in worst)
    yield "Outlook", now.forecast.advice
    for each in now.forecast.purchases:
        takes = f"{describe(each.cost, now.currency)}, {hours(each.hours)}"
        yield "", f"With {each.name}: {gain(each.gain_range)} ({takes})"


def print_classes(now: "Status") -> None:
    """Print each class's IoU, and the confusion matrix unless that is too wide."""
    matrix = now.confusion if now.confusion and len(now.classes) <= _WIDEST_MATRIX else None
    rows: list[list[object]] = []
    for each in now.classes:
        shares = [matrix[each.id][other.id] for other in now.classes] if matrix else []
        cells = [f"{100 * share / sum(shares):.0f}" if share else None for share in shares]
        iou = None if each.iou is None else score(each.iou, each.iou_interval)
        rows.append([each.id, each.name, iou, *cells])
    say("")
    print_table(["id", "class", "IoU", *(str(each.id) for each in now.classes if matrix)], rows)
    if matrix:
        say("Each row: the percentage of that class which the model takes for each id.")
    elif now.confusion:
        say("The confusion matrix is too wide to print; `--json` has it.")
