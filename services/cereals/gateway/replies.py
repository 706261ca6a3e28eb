"""The ledger's records as labeling.proto's messages. Nothing else reaches a vendor."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import Connection

from cereals import wire
from cereals.v1 import labeling_pb2 as pb
from cereals_common.geometry.shapes import load_shapes
from cereals_common.ledger import annotations, review
from cereals_common.ledger.charges import Charge, Line
from cereals_common.ledger.leases import Empty, Lease
from cereals_common.settings.money import format_amount
from cereals_common.settings.tasks import MAX_MESSAGE_BYTES


def timestamp(seconds: float) -> Timestamp:
    whole, micros = divmod(round(seconds * 1e6), 10**6)
    return Timestamp(seconds=whole, nanos=1000 * micros)


def rate_card(currency: str, fee: Decimal, per_click: Decimal) -> pb.RateCard:
    return pb.RateCard(
        currency=currency,
        fee=format_amount(fee, currency),
        per_click=format_amount(per_click, currency),
    )


def lease(held: Lease) -> pb.Lease:
    return pb.Lease(
        token=held.token,
        expire_time=timestamp(held.task.expires_at or 0),
        rate_card=rate_card(held.task.currency, held.fee, held.per_click),
    )


def task(tx: Connection, held: Lease) -> pb.Task:
    own, frame = held.task, held.task.picture
    shift = -frame.top, -frame.left
    message = pb.Task(
        name=f"tasks/{own.name}",
        picture=pb.Picture(
            height=frame.size_hw[0],
            width=frame.size_hw[1],
            source_sha256=own.image.sha256,
            source_x=frame.left,
            source_y=frame.top,
        ),
        regions=[wire.write_region(region.shifted(*shift)) for region in own.regions],
        max_price=format_amount(held.charge(own.max_clicks).amount, own.currency),
        lease=lease(held),
    )
    if own.rework_id:
        earlier = annotations.drawing(tx, own.rework_id)
        shapes = wire.write_shapes((s.shifted(*shift) for s in earlier.shapes), earlier.scopes)
        message.rework.reason = review.get(tx, own.rework_id).reason
        message.rework.shapes.extend(shapes)
    elif own.prelabel:
        prelabel = (shape.shifted(*shift) for shape in load_shapes(own.prelabel))
        message.prelabel.extend(wire.write_shapes(prelabel))
    return message


def tasks_that_fit(tx: Connection, leases: Iterable[Lease]) -> Iterator[pb.Task]:
    """The first tasks, as many as one reply holds."""
    size = 0
    for message in (task(tx, held) for held in leases):
        if size and size + message.ByteSize() > MAX_MESSAGE_BYTES:
            return
        size += message.ByteSize()
        yield message


def no_tasks(why: Empty) -> pb.LeaseTasksResponse:
    reason = pb.LeaseTasksResponse.EmptyReason.Value(f"EMPTY_REASON_{why.name}")
    return pb.LeaseTasksResponse(empty_reason=reason, retry_delay=Duration(seconds=5))


def receipt(charge: Charge, currency: str) -> pb.Receipt:
    price = format_amount(charge.amount, currency)
    return pb.Receipt(clicks=charge.clicks, price=price, currency=currency)


def submission(found: review.Submission) -> pb.Submission:
    return pb.Submission(
        name=f"submissions/{found.id}",
        task=found.task,
        annotator_id=found.annotator,
        verdict=pb.Submission.Verdict.Value(f"VERDICT_{found.verdict.upper()}"),
        reason=found.reason,
        clicks=found.clicks,
        create_time=timestamp(found.created_at),
    )


def line(found: Line) -> pb.Statement.Line:
    return pb.Statement.Line(
        task=found.task,
        annotator_id=found.annotator,
        update_time=timestamp(found.time),
        clicks=found.clicks,
        amount=format_amount(found.amount, found.currency),
        currency=found.currency,
    )
