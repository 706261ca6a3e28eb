"""Gateways that are killed, and a database that goes away."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.client import connect
from cereals_common.errors import UnavailableError
from cereals_common.ledger import vendors
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from tests.support.commands import write_settings
from tests.support.gateway_process import GatewayProcess
from tests.support.labeling import blanket, failure, furnish, tiles
from tests.support.labeling import embedded as embedded
from tests.support.servers import Postgres, wait_for

DYING = """
import os
from cereals.cli.main import main
from cereals.gateway import replies
replies.receipt = lambda *_: os._exit(9)  # the first thing after a submission's commit
main()
"""
WITHOUT_RAY_OR_TORCH = """
import sys
sys.modules["ray"] = sys.modules["torch"] = None  # importing either now fails
from cereals.cli.main import main
main()
"""


def office_on(url, folder):
    write_settings(folder, ledger={"url": url}, classes=["a", "b", "c"], tasks={"max_leases": 999})
    return furnish(Project.create(folder))


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.long)])
def test_every_acknowledged_submission_survives_kills_exactly_once(postgres_url, tmp_path, kills):
    office = office_on(postgres_url, tmp_path)
    office.publish(tiles(600 * kills, side=2, across=200))
    tokens = [office.do(vendors.add, name) for name in ("one", "two")]
    receipts, resent, stop = {}, [], threading.Event()

    def label(number):
        dice, token = random.Random(number), tokens[number % 2]
        with (
            connect(addresses[0], token, patience=0) as a,
            connect(addresses[1], token, patience=0) as b,
        ):

            def send(method, request):
                while True:
                    client = dice.choice([a, b])
                    try:
                        return client.call(getattr(client.stub, method), request)
                    except UnavailableError as error:
                        if "failed to connect" not in str(error):
                            resent.append(method)
                        time.sleep(0.02)

            while not stop.wait(0.05):
                ask = pb.LeaseTasksRequest(max_tasks=2, request_id=str(dice.random()))
                for task in send("LeaseTasks", ask).tasks:
                    done = pb.SubmitAnnotationRequest(
                        name=task.name,
                        lease_token=task.lease.token,
                        shapes=[blanket()],
                        request_id=str(dice.random()),
                    )
                    assert task.name not in receipts
                    receipts[task.name] = send("SubmitAnnotation", done).submission

    dice = random.Random(0)
    with GatewayProcess(tmp_path) as one, GatewayProcess(tmp_path) as two:
        addresses = one.address, two.address
        with ThreadPoolExecutor(8) as threads:
            workers = [threads.submit(label, number) for number in range(8)]
            try:
                for _ in range(kills):
                    goal = len(receipts) + dice.randrange(10, 40)
                    wait_for(lambda goal=goal: len(receipts) >= goal)
                    time.sleep(dice.random() / 2)
                    victim = dice.choice([one, two])
                    victim.kill()
                    victim.start()
            finally:
                stop.set()
        for worker in workers:
            worker.result()

    paid = select(work.tasks.c.name, work.charges.c.annotation_id).join(work.charges)
    stored = office.ask(lambda tx: tx.execute(paid).all())
    assert {f"tasks/{name}": f"submissions/{number}" for name, number in stored} == receipts
    count = len(receipts)
    assert [office.rows(t) for t in (work.leases, work.annotations, work.charges)] == 3 * [count]
    assert (office.counts()["done"], office.totals().spent) == (count, 4 * count)
    print(f"{kills} kills, {count} submissions, {len(resent)} calls cut off and sent again")
    office.ledger.close()


def test_a_gateway_that_dies_between_commit_and_reply_charges_once(embedded):
    embedded.publish(tiles(1))
    token = embedded.do(vendors.add, "acme")
    with GatewayProcess(embedded.project.folder, [sys.executable, "-c", DYING]) as dying:
        embedded.address = dying.address
        client = embedded.client(token)
        [task] = client.lease(1).tasks
        with pytest.raises(UnavailableError):
            client.submit(task, [blanket()])
        assert dying.process.wait() == 9
    assert embedded.counts() == {"done": 1}

    receipt = embedded.open().client(token).submit(task, [blanket()])
    assert (receipt.submission, receipt.price) == ("submissions/1", "4")
    assert embedded.rows(work.annotations) == embedded.rows(work.charges) == 1


def test_calls_are_unavailable_while_the_database_is_down_and_then_recover(tmp_path):
    with Postgres() as database:
        office = office_on(database.new_database(), tmp_path)
        with office.stack:
            client = office.open().vendor()
            office.publish(tiles(2))
            [task] = client.lease(1).tasks

            database.stop()
            error = failure(client.stub.LeaseTasks, pb.LeaseTasksRequest(), client.token)
            assert error.code().name == "UNAVAILABLE"
            assert "127.0.0.1" not in error.details()
            with pytest.raises(UnavailableError):
                client.submit(task, [blanket()])

            database.start()
            assert client.submit(task, [blanket()]).price == "4"
            assert len(client.lease(1).tasks) == 1
        office.ledger.close()


def test_the_gateway_works_without_ray_or_torch_and_stops_when_told(embedded):
    embedded.publish(tiles(1))
    command = [sys.executable, "-c", WITHOUT_RAY_OR_TORCH]
    with GatewayProcess(embedded.project.folder, command) as gateway:
        embedded.address = gateway.address
        client = embedded.vendor()
        [task] = client.lease(1).tasks
        assert client.image(task).startswith(b"\x89PNG")
        assert client.submit(task, [blanket()]).clicks == 4
        gateway.process.terminate()
        assert gateway.process.wait() == 0
