"""The calls of labeling.proto, which says what each one does."""

import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from google.protobuf.duration_pb2 import Duration
from sqlalchemy import Connection

from cereals.gateway import fields, replies
from cereals.gateway.questions import QuestionCodec
from cereals.gateway.regions import RegionCodec
from cereals.gateway.throttle import MAX_IMAGE_STREAMS, Throttle
from cereals.rpc import CALLER
from cereals.v1 import labeling_pb2 as pb
from cereals.v1.labeling_pb2_grpc import LabelingServiceServicer
from cereals_common.data.pictures import Pictures
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.ledger import (
    charges,
    class_examples,
    classes,
    leases,
    review,
    submissions,
    tasks,
    vendors,
)
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.group_commit import GroupCommitter
from cereals_common.ledger.schema.work import VERDICTS
from cereals_common.settings import Settings
from cereals_common.settings import tasks as limits
from cereals_common.settings.money import format_amount
from cereals_common.tasks.refusals import Reason, RefusedError

log = logging.getLogger(__name__)
MAX_TASKS_PER_REPLY = 100
CHUNK_BYTES = 256 << 10


class Labeling(LabelingServiceServicer):
    def __init__(
        self, ledger: Ledger, pictures: Pictures, settings: Settings, background: int | None
    ) -> None:
        self._committer = GroupCommitter(ledger)
        self._codecs: dict[str, RegionCodec | QuestionCodec] = {
            "regions": RegionCodec(pictures, background),
            "questions": QuestionCodec(pictures),
        }
        self._settings, self._background = settings, background
        self._throttle = Throttle(settings.gateway.requests_per_second)
        # A thread's allocator keeps the memory of the images it decoded, so only a few decode.
        self._decoders = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "decoder")

    def authenticate(self, token: str) -> int:
        """The id of a token's vendor, read each time so that a revocation holds at once."""
        with self._committer.read() as tx:
            vendor_id = vendors.authenticate(tx, token)
        self._throttle.admit(vendor_id)
        return vendor_id

    def GetProject(self, request: pb.GetProjectRequest, context: object) -> pb.Project:
        with self._committer.read() as tx:
            known, examples = classes.listing(tx), class_examples.names(tx)
            is_behind = (vendor_id := CALLER.get()) in classes.behind(tx)
        if is_behind:
            self._committer.write(lambda tx: classes.mark_read(tx, vendor_id, len(known)))
        terms, price = self._settings.tasks, self._settings.price
        return pb.Project(
            classes=[replies.label_class(each, examples.get(each.id, ())) for each in known],
            instructions=terms.instructions,
            background_class_id=self._background,
            rate_card=replies.rate_card(price.currency, price.rates),
            limits=pb.Limits(
                max_message_bytes=limits.MAX_MESSAGE_BYTES,
                max_shapes=limits.MAX_SHAPES,
                max_vertices=limits.MAX_VERTICES,
                max_mask_pixels=limits.MAX_MASK_PIXELS,
                max_leases=terms.max_leases,
                max_lease_duration=Duration(seconds=terms.max_lease_seconds),
                requests_per_second=self._settings.gateway.requests_per_second,
                max_image_streams=MAX_IMAGE_STREAMS,
            ),
        )

    def GetClassExample(
        self, request: pb.GetClassExampleRequest, context: object
    ) -> pb.ClassExample:
        name = fields.text("name", request.name, 64).removeprefix("examples/")
        try:
            with self._committer.read() as tx:
                return pb.ClassExample(jpeg=class_examples.picture(tx, name))
        except NotFoundError as error:
            raise fields.bad(f"{error}; GetProject lists them") from None

    def LeaseTasks(self, request: pb.LeaseTasksRequest, context: object) -> pb.LeaseTasksResponse:
        count = fields.count("max_tasks", request.max_tasks, 1, MAX_TASKS_PER_REPLY)
        seconds = fields.lease_seconds(request.lease_duration, self._settings.tasks)
        types = fields.task_types(request.task_types)
        asked = fields.identify(CALLER.get(), request)

        def lease(tx: Connection) -> pb.LeaseTasksResponse:
            given = leases.take(tx, asked, count, seconds, self._settings, types)
            if isinstance(given, leases.Empty):
                return replies.no_tasks(given, bool(request.task_types))
            fitting = self._describe(tx, given)
            for extra in given[len(fitting) :]:
                leases.release(tx, asked.vendor_id, extra.task.name, extra.token)
            return pb.LeaseTasksResponse(tasks=fitting)

        return self._committer.write(lease)

    def RenewLease(self, request: pb.RenewLeaseRequest, context: object) -> pb.Lease:
        held = CALLER.get(), *fields.lease_of(request)
        seconds = fields.lease_seconds(request.lease_duration, self._settings.tasks)
        renewed = self._committer.write(lambda tx: leases.renew(tx, *held, seconds, self._settings))
        return replies.lease(renewed)

    def ReleaseLease(
        self, request: pb.ReleaseLeaseRequest, context: object
    ) -> pb.ReleaseLeaseResponse:
        held = CALLER.get(), *fields.lease_of(request)
        self._committer.write(lambda tx: leases.release(tx, *held))
        return pb.ReleaseLeaseResponse()

    def ListLeases(self, request: pb.ListLeasesRequest, context: object) -> pb.ListLeasesResponse:
        pages = fields.Pages(request, MAX_TASKS_PER_REPLY)
        types = fields.task_types(request.task_types)
        with self._committer.read() as tx:
            held = leases.listing(tx, CALLER.get(), types, pages.position, pages.size + 1)
            reply = pb.ListLeasesResponse(tasks=self._describe(tx, held[: pages.size]))
        if len(held) > len(reply.tasks):
            reply.next_page_token = pages.token(held[len(reply.tasks) - 1].task.id)
        return reply

    def GetTask(self, request: pb.GetTaskRequest, context: object) -> pb.Task:
        with self._committer.read() as tx:
            lease = leases.find(tx, CALLER.get(), fields.task_name(request.name))
            return self._describe(tx, [leases.require_live(lease)])[0]

    def ReadImage(
        self, request: pb.ReadImageRequest, context: object
    ) -> Iterator[pb.ReadImageResponse]:
        with self._committer.read() as tx:
            lease = leases.find(tx, CALLER.get(), fields.task_name(request.name))
            if lease.is_current or not submissions.can_revise(tx, lease):
                leases.require_live(lease)
            task, images = lease.task, tasks.images_of(tx, lease.task)
        render = self._codecs[task.type].render
        with self._throttle.stream(lease.vendor_id):
            try:
                encoded = self._decoders.submit(render, request, task, images).result()
            except BadInputError as error:
                uri = images[task.candidates[request.question_index].image_id].uri
                log.error("cannot show %s: %s", uri, error)
                message = "the image is lost; skip the task, or leave the question out"
                raise RefusedError(Reason.IMAGE_UNREADABLE, message) from None
            for at in range(0, len(encoded), CHUNK_BYTES):
                yield pb.ReadImageResponse(chunk=encoded[at : at + CHUNK_BYTES])

    def SubmitAnnotation(self, request: pb.SubmitAnnotationRequest, context: object) -> pb.Receipt:
        name, token = fields.lease_of(request)
        asked = fields.identify(CALLER.get(), request)
        with self._committer.read() as tx:
            lease = leases.find(tx, asked.vendor_id, name, token)
            class_count, images = classes.count(tx), tasks.images_of(tx, lease.task)
        # Rasterising comes before the transaction, so that it holds up nobody else.
        done = replace(
            self._codecs[lease.task.type].read(request, lease.task, images, class_count),
            annotator=fields.text("annotator_id", request.annotator_id, 64),
            seconds=fields.seconds("time_spent", request.time_spent) or None,
        )
        effort = done.labels.effort
        if request.validate_only:
            if not lease.is_current:
                raise leases.stale()
            return replies.receipt(lease.charge(effort), effort, lease.task.currency)
        receipt = self._committer.write(lambda tx: submissions.submit(tx, asked, name, token, done))
        if receipt is None:
            raise leases.stale()
        reply = replies.receipt(receipt.charge, effort, lease.task.currency)
        reply.submission = f"submissions/{receipt.annotation_id}"
        reply.create_time.CopyFrom(replies.timestamp(receipt.created_at))
        return reply

    def SkipTask(self, request: pb.SkipTaskRequest, context: object) -> pb.SkipTaskResponse:
        held = CALLER.get(), *fields.lease_of(request)
        if not (reason := fields.text("reason", request.reason, review.MAX_REASON).strip()):
            raise fields.bad("reason is empty; say why the task cannot be labelled")
        self._committer.write(lambda tx: leases.skip(tx, *held, reason, self._settings))
        return pb.SkipTaskResponse()

    def ListSubmissions(
        self, request: pb.ListSubmissionsRequest, context: object
    ) -> pb.ListSubmissionsResponse:
        pages = fields.Pages(request, 1000)
        verdicts = {pb.Submission.Verdict.Value(f"VERDICT_{v.upper()}"): v for v in VERDICTS}
        verdict = verdicts.get(request.verdict)
        if request.verdict and not verdict:
            raise fields.bad(f"there is no verdict {request.verdict}")
        with self._committer.read() as tx:
            found = review.listing(
                tx, pages.size, pages.position, vendor_id=CALLER.get(), verdict=verdict
            )
        return pb.ListSubmissionsResponse(
            submissions=map(replies.submission, found),
            next_page_token=pages.token(found[-1].id) if len(found) == pages.size else "",
        )

    def GetStatement(self, request: pb.GetStatementRequest, context: object) -> pb.Statement:
        pages, period = fields.Pages(request, 1000), fields.period(request)
        with self._committer.read() as tx:
            lines = charges.statement(tx, CALLER.get(), period, pages.position, pages.size)
            totals = {} if pages.position else charges.earned(tx, CALLER.get(), period)
        return pb.Statement(
            lines=map(replies.line, lines),
            totals=[
                pb.Statement.Total(amount=format_amount(amount, currency), currency=currency)
                for currency, amount in totals.items()
            ],
            next_page_token=pages.token(lines[-1].task_id) if len(lines) == pages.size else "",
        )

    def _describe(self, tx: Connection, held: Iterable[leases.Lease]) -> list[pb.Task]:
        """The first of the leased tasks as messages, as many as one reply holds."""
        class_count = classes.count(tx)
        messages = (
            replies.task(self._codecs[each.task.type].describe(tx, each.task), each, class_count)
            for each in held
        )
        return [*replies.tasks_that_fit(messages)]
