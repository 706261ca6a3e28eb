"""The times that vendors report, from which a project's own pace is fitted."""

from sqlalchemy import Connection, func, select

from cereals_common.ledger.annotations import EFFORT_COLUMNS, read_effort
from cereals_common.ledger.schema.work import annotations, tasks
from cereals_common.tasks.effort import Effort

_RECENT = 2000


def timed(tx: Connection) -> list[tuple[Effort, float]]:
    """The effort and seconds of recent accepted work that says how long it took.

    Work that was capped, or began from a pre-label or from rejected work, is left out.
    """
    newest = tx.scalar(select(func.max(annotations.c.id))) or 0
    query = (
        select(annotations.c.verdict, annotations.c.seconds, *EFFORT_COLUMNS)
        .join_from(annotations, tasks)
        .where(annotations.c.id > newest - _RECENT, annotations.c.clicks <= tasks.c.max_clicks)
        .where(annotations.c.seconds > 0, annotations.c.shape_count.is_not(None))
        .where(tasks.c.prelabel.is_(None), tasks.c.rework_id.is_(None))
        .order_by(annotations.c.id)
    )
    # The verdict is tested here, lest the planner take its index over the primary key.
    rows = (row for row in tx.execute(query) if row.verdict == "accepted")
    return [(read_effort(*row[2:]), row.seconds) for row in rows]
