"""A complete vendor: lease tasks, read their pictures, submit labels, and print the statement.

Put labeling.proto beside this file, and then:

    pip install 'grpcio[protobuf]'
    CEREALS_TOKEN=... python vendor_client.py HOST:PORT [--plaintext | --ca FILE] [--submit]

`draw` and `choose` stand for your annotators. Until you pass --submit, their work is only checked
and priced.
"""

import argparse
import os
import time
import uuid
from pathlib import Path

import grpc

pb, services = grpc.protos_and_services("labeling.proto")
PASSING = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED")
TYPES = [pb.TASK_TYPE_QUESTIONS, pb.TASK_TYPE_REGIONS]  # leave out what you do not take


def draw(project, task, png):
    """Cover every region. This one paints each with the first class."""
    for box in task.regions:
        right, bottom = box.x + box.width, box.y + box.height
        ring = pb.Ring(xy=[box.x, box.y, right, box.y, right, bottom, box.x, bottom])
        yield pb.Shape(class_id=project.classes[0].id, polygon=pb.Polygon(rings=[ring]))


def choose(project, close_up, context):
    """Name the class at the marker in these JPEGs. This one always says the first class."""
    return {"class_id": project.classes[0].id}  # or {"unsure": True}


def call(method, request, read=lambda reply: reply):
    """Send the very same request until it gets through; its request_id makes that safe."""
    metadata = [("authorization", f"Bearer {os.environ['CEREALS_TOKEN']}")]
    pauses = [1, 2, 4, 8, 16]
    while True:
        try:
            return read(method(request, metadata=metadata, timeout=60))
        except grpc.RpcError as error:
            if not pauses or error.code().name not in PASSING:
                raise
            time.sleep(pauses.pop(0))


def picture(stub, task, **which):
    ask = pb.ReadImageRequest(name=task.name, **which)
    return call(stub.ReadImage, ask, lambda parts: b"".join(part.chunk for part in parts))


def answers(stub, project, task):
    for index in range(len(task.questions)):
        close_up = picture(stub, task, question_index=index, view="VIEW_CLOSE_UP")
        context = picture(stub, task, question_index=index, view="VIEW_CONTEXT")
        yield pb.Answer(question_index=index, **choose(project, close_up, context))


def label(stub, project, task, submit):
    lease = {"name": task.name, "lease_token": task.lease.token}
    try:
        if task.type == pb.TASK_TYPE_QUESTIONS:
            labels = {"answers": list(answers(stub, project, task))}
        else:
            labels = {"shapes": list(draw(project, task, picture(stub, task)))}
        work = pb.SubmitAnnotationRequest(
            **lease,
            **labels,
            annotator_id="example",
            request_id=str(uuid.uuid4()),
            validate_only=not submit,
        )
        receipt = call(stub.SubmitAnnotation, work)
        print(f"{task.name}: {receipt.clicks} clicks, price {receipt.price} {receipt.currency}")
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
            raise
        print(f"{task.name}: {error.details()}")
        call(stub.SkipTask, pb.SkipTaskRequest(**lease, reason=error.details()))
    if not submit:
        call(stub.ReleaseLease, pb.ReleaseLeaseRequest(**lease))


def work(stub, submit):
    project = call(stub.GetProject, pb.GetProjectRequest())
    print("Classes:", ", ".join(entry.display_name for entry in project.classes))
    while True:
        ask = pb.LeaseTasksRequest(max_tasks=10, task_types=TYPES, request_id=str(uuid.uuid4()))
        given = call(stub.LeaseTasks, ask)
        for task in given.tasks:
            label(stub, project, task, submit)
        # A real vendor would sleep for given.retry_delay, and ask again.
        if not (given.tasks and submit):
            break
    for total in call(stub.GetStatement, pb.GetStatementRequest()).totals:
        print("Earned:", total.amount, total.currency or "clicks")


def main():
    parser = argparse.ArgumentParser(description="Label tasks from a CEREALS gateway.")
    parser.add_argument("address")
    parser.add_argument("--plaintext", action="store_true", help="for a gateway on this machine")
    parser.add_argument("--ca", type=Path, help="the gateway's authority, if it is a private one")
    parser.add_argument("--submit", action="store_true", help="really hand the work in")
    options = parser.parse_args()
    if options.plaintext:
        channel = grpc.insecure_channel(options.address)
    else:
        trusted = grpc.ssl_channel_credentials(options.ca and options.ca.read_bytes())
        channel = grpc.secure_channel(options.address, trusted)
    with channel:
        work(services.LabelingServiceStub(channel), options.submit)


if __name__ == "__main__":
    main()
