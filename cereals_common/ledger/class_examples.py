"""The pictures that show annotators what each class looks like."""

import hashlib
from collections import defaultdict

from sqlalchemy import Connection, delete, insert, select

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import classes
from cereals_common.ledger.schema.pool import class_examples

MAX_EXAMPLES = 6


def names(tx: Connection) -> dict[int, list[str]]:
    """By class id, the names of its examples, oldest first. A name always means one picture."""
    found = defaultdict(list)
    query = select(*class_examples.c["class_id", "name"]).order_by(class_examples.c.id)
    for class_id, name in tx.execute(query):
        found[class_id].append(name)
    return dict(found)


def picture(tx: Connection, name: str) -> bytes:
    """An example's JPEG."""
    jpeg: bytes | None = tx.scalar(select(class_examples.c.jpeg).filter_by(name=name).limit(1))
    if jpeg is None:
        raise NotFoundError(f"there is no example {name[:40]!r}")
    return jpeg


def add(tx: Connection, class_name: str, jpeg: bytes, image_id: int | None = None) -> None:
    """Give a class an example, unless it has that one. `image_id` is where it was cut from."""
    own, name = classes.named(tx, class_name), hashlib.sha256(jpeg).hexdigest()[:16]
    if name in (given := names(tx).get(own.id, [])):
        return
    if len(given) >= MAX_EXAMPLES:
        raise UsageError(f"a class has at most {MAX_EXAMPLES} examples; clear {own.name}'s first")
    row = {"class_id": own.id, "name": name, "image_id": image_id, "jpeg": jpeg}
    tx.execute(insert(class_examples).values(row))


def clear(tx: Connection, class_name: str) -> None:
    tx.execute(delete(class_examples).filter_by(class_id=classes.named(tx, class_name).id))
