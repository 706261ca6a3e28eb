"""Filling a ledger with very many tasks, quickly, in SQL."""

import zlib

from sqlalchemy import text

from cereals_common.geometry.shapes import dump_shapes
from cereals_common.ledger.schema.work import tallies

SIDE, PER_ROUND, CLICKS, MAX_CLICKS = 32, 10_000, 20, 92
_MILLIONTHS = 10**6


def fill(tx, count, done, image_ids, vendor_id, size_hw=(1024, 2048)):
    """Tasks of one small region on a `range` of images, the first `done` of them submitted.

    `count` and `done` are multiples of `PER_ROUND`. The ledger must have no tasks yet.
    """
    across = size_hw[1] // SIDE
    assert count <= len(image_ids) * across * (size_hw[0] // SIDE)
    image, spot = f"({image_ids.start} + i % {len(image_ids)})", f"((i - 1) / {len(image_ids)})"
    top, left = f"({spot} / {across} * {SIDE})", f"({spot} % {across} * {SIDE})"
    box = {
        "top": top,
        '"left"': left,
        "bottom": f"({top} + {SIDE})",
        '"right"': f"({left} + {SIDE})",
    }
    corners = " || ',' || ".join(box.values())
    blobs = {"shapes": dump_shapes([]), "labels": zlib.compress(bytes(SIDE**2))}

    def insert(table, rows, **columns):
        numbers = (
            f"WITH RECURSIVE n(i) AS (SELECT CAST(1 AS BIGINT) UNION ALL "
            f"SELECT i + 1 FROM n WHERE i < {rows})"
        )
        values = ", ".join(map(str, columns.values()))
        query = f"{numbers} INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM n"
        tx.execute(text(query), blobs)

    made = {"task_id": "i", "vendor_id": vendor_id, "created_at": "1.7e9 + i"}
    rates = {"fee": 0, "per_click": _MILLIONTHS}
    insert(
        "tasks",
        count,
        name="CAST(i * 2654435761 % 4294967291 AS TEXT)",
        image_id=image,
        round_number=f"1 + (i - 1) / {PER_ROUND}",
        rank=f"1 + (i - 1) % {PER_ROUND}",
        kind="'train'",
        state=f"CASE WHEN i <= {done} THEN 'done' ELSE 'queued' END",
        candidates=f"'[[' || {image} || ',[' || {corners} || '],1.0,1.0,{CLICKS}]]'",
        **rates | {"currency": "''", "max_price": MAX_CLICKS * _MILLIONTHS},
        **{"pixels": SIDE**2, "max_clicks": MAX_CLICKS, "margin": 32, "skips": 0},
        **{"expected_price": CLICKS * _MILLIONTHS, "expected_clicks": CLICKS},
    )
    insert("leases", done, **made, **rates, token="''", request_id="CAST(i AS TEXT)")
    insert(
        "annotations",
        done,
        **made | {"lease_id": "i", "image_id": image, "annotator": "'a' || i % 20"},
        **{"verdict": "'accepted'", "reason": "''", "trusted": False, "is_check": False},
        **{"clicks": CLICKS, "pixels": SIDE**2, "shapes": ":shapes"},
    )
    insert("patches", done, annotation_id="i", position=0, **box, clicks=CLICKS, labels=":labels")
    insert(
        "charges",
        done,
        **made | {"annotation_id": "i", "is_reversal": False, "currency": "''"},
        **{"amount": CLICKS * _MILLIONTHS, "clicks": CLICKS, "paid_clicks": CLICKS},
    )
    paid = {"done": 1, "spent": CLICKS, "clicks": CLICKS, "paid_clicks": CLICKS, "pixels": SIDE**2}
    waiting = {"queued": 1, "reserved": MAX_CLICKS, "reserved_clicks": MAX_CLICKS}
    waiting |= {"reserved_pixels": SIDE**2, "expected": CLICKS, "expected_clicks": CLICKS}
    for first in range(0, count, PER_ROUND):
        each = paid if first < done else waiting
        row = {column.name: each.get(column.name, 0) * PER_ROUND for column in tallies.c}
        key = {"round_number": 1 + first // PER_ROUND, "currency": "", "vendor_id": vendor_id}
        tx.execute(tallies.insert(), row | key | {"by_vendor": True})
    if tx.dialect.name == "postgresql":
        tx.execute(text("ANALYZE"))  # as autovacuum would have done
