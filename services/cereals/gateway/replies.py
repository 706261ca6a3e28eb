"""The ledger's records as labeling.proto's messages. Nothing else reaches a vendor."""

from collections.abc import Iterable, Iterator

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from cereals.v1 import labeling_pb2 as pb
from cereals_common.ledger import review
from cereals_common.ledger.charges import Charge, Line
from cereals_common.ledger.classes import Class
from cereals_common.ledger.leases import Empty, Lease
from cereals_common.settings.money import Rates, format_amount
from cereals_common.settings.tasks import MAX_MESSAGE_BYTES
from cereals_common.tasks.effort import Effort


def timestamp(seconds: float) -> Timestamp:
    whole, micros = divmod(round(seconds * 1e6), 10**6)
    return Timestamp(seconds=whole, nanos=1000 * micros)


def rate_card(currency: str, rates: Rates) -> pb.RateCard:
    amounts = {name: format_amount(rate, currency) for name, rate in rates._asdict().items()}
    return pb.RateCard(currency=currency, **amounts)


def label_class(entry: Class, examples: Iterable[str]) -> pb.LabelClass:
    return pb.LabelClass(
        id=entry.id,
        display_name=entry.name,
        color=entry.colour,
        description=entry.description,
        merged_into=entry.merged_into,
        examples=[f"examples/{name}" for name in examples],
    )


def lease(held: Lease) -> pb.Lease:
    return pb.Lease(
        token=held.token,
        expire_time=timestamp(held.task.expires_at or 0),
        rate_card=rate_card(held.task.currency, held.rates),
    )


def task(described: pb.Task, held: Lease, class_count: int) -> pb.Task:
    """Complete a task's description with its name, its type and its terms."""
    described.name = f"tasks/{held.task.name}"
    described.type = pb.TaskType.Value(f"TASK_TYPE_{held.task.type.upper()}")
    described.max_price = format_amount(held.max_price, held.task.currency)
    described.class_count = class_count
    described.lease.CopyFrom(lease(held))
    return described


def tasks_that_fit(tasks: Iterable[pb.Task]) -> Iterator[pb.Task]:
    """The first tasks, as many as one reply holds."""
    size = 0
    for message in tasks:
        if size and size + message.ByteSize() > MAX_MESSAGE_BYTES:
            return
        size += message.ByteSize()
        yield message


def no_tasks(why: Empty, names_types: bool) -> pb.LeaseTasksResponse:
    """The reply that gives no task. A client that names no types knows only the first reasons."""
    if why in (Empty.CAMPAIGN_OVER, Empty.SUSPENDED) and not names_types:
        why = Empty.NO_TASKS
    reason = pb.LeaseTasksResponse.EmptyReason.Value(f"EMPTY_REASON_{why.name}")
    return pb.LeaseTasksResponse(empty_reason=reason, retry_delay=Duration(seconds=5))


def receipt(charge: Charge, effort: Effort, currency: str) -> pb.Receipt:
    price = format_amount(charge.amount, currency)
    return pb.Receipt(
        clicks=charge.clicks,
        price=price,
        currency=currency,
        shapes=round(effort.shapes),
        answers=round(effort.answers),
    )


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
