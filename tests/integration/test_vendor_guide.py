"""The guide's walk-through and example, the proto's stability, and the commands."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from cereals.cli.main import app
from cereals_common.errors import CerealsError
from cereals_common.geometry.regions import Region
from cereals_common.tasks.refusals import Reason
from tests.support.commands import write_settings
from tests.support.labeling import MONEY, blanket, noise, planned, sheet, star, tiles
from tests.support.labeling import embedded as embedded
from tests.support.servers import ROOT, program

PROTO = ROOT / "protos/cereals/v1/labeling.proto"


def run(*command, cwd=ROOT, **variables):
    ended = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def test_the_grpcurl_walk_through_works_as_written(embedded, tmp_path):
    client = embedded.open().vendor()
    embedded.publish([planned(Region(32, 32, 268, 368))])
    embedded.publish([sheet((1, 9, 9), (1, 99, 99))])
    script = "".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs/vendors.md").read_text(), re.S))
    output = run(
        *("bash", "-euo", "pipefail", "-c", script),
        cwd=tmp_path,
        PATH=os.pathsep.join([os.path.dirname(program("grpcurl")), os.environ["PATH"]]),  # noqa: PTH120
        ADDRESS=embedded.address,
        TOKEN=client.token,
        OPTIONS="-plaintext",
    )
    assert np.array_equal(Image.open(tmp_path / "picture.png"), noise(300, 400))
    assert '"verdict": "VERDICT_ACCEPTED"' in output
    assert output.count('"amount": "7"') == 2
    assert Image.open(tmp_path / "close-up.jpg").format == "JPEG"
    assert [answer.class_id for answer in embedded.answers()] == [1, 255]


def test_the_example_client_needs_only_grpcio_and_the_proto(embedded, tmp_path):
    client = embedded.open(**MONEY).vendor()
    embedded.publish(tiles(12))
    example = ROOT / "examples/vendor_client.py"
    imported = set(re.findall(r"^(?:import|from) (\w+)", example.read_text(), re.M))
    assert imported - sys.stdlib_module_names == {"grpc"}
    shutil.copy(PROTO, tmp_path)
    command = sys.executable, shutil.copy(example, tmp_path), embedded.address, "--plaintext"

    assert run(*command, cwd=tmp_path, CEREALS_TOKEN=client.token).count("4 clicks") == 10
    assert embedded.counts() == {"queued": 12}
    output = run(*command, "--submit", cwd=tmp_path, CEREALS_TOKEN=client.token)
    assert output.endswith("Earned: 0.696 USD\n")
    embedded.publish([sheet((1, 9, 9), (1, 99, 99))])
    run(*command, "--submit", cwd=tmp_path, CEREALS_TOKEN=client.token)
    assert [answer.class_id for answer in embedded.answers()] == [0, 0]


def test_the_proto_breaks_no_released_client(tmp_path):
    breaking = program("buf"), "breaking", "--against", ROOT / "protos/released.binpb"
    run(*breaking)
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    changed = PROTO.read_text().replace("string max_price = 4", "string max_price = 44")
    (tmp_path / PROTO.relative_to(ROOT)).write_text(changed)
    with pytest.raises(AssertionError, match="max_price"):
        run(*breaking, cwd=tmp_path)


def test_the_stubs_and_the_reasons_match_the_proto():
    run(sys.executable, "scripts/generate_stubs.py", "--check")
    assert [reason for reason in Reason if f" {reason} " not in PROTO.read_text()] == []


@pytest.fixture
def cereals(embedded):
    write_settings(embedded.project.folder, **MONEY)
    embedded.open(**MONEY)

    def invoke(*arguments):
        arguments = [*arguments, "--project", str(embedded.project.folder)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    return invoke


def test_a_vendor_is_added_rotated_and_revoked_by_command(embedded, cereals):
    first = embedded.client(cereals("vendor", "add", "[red]acme").strip())
    with pytest.raises(CerealsError, match="already a vendor"):
        cereals("vendor", "add", "[red]acme")
    second = embedded.client(
        json.loads(cereals("vendor", "rotate", "[red]acme", "--json"))["token"]
    )
    assert first.project() == second.project()
    cereals("vendor", "revoke", "[red]acme")
    assert re.search(r"\[red\]acme +revoked", cereals("vendor", "list"))
    with pytest.raises(CerealsError, match="still valid"):
        second.project()
    with pytest.raises(CerealsError, match="no vendor 'acne'"):
        cereals("vendor", "statement", "acne")


def test_a_statement_keeps_vendors_text_as_text(embedded, cereals):
    client = embedded.vendor()
    embedded.publish(tiles(5))
    annotators = ['=HYPERLINK("x")', " @sum", "007", 'a;=1,"b', "[bold]Zoë"]
    for task, annotator in zip(client.lease(5).tasks, annotators, strict=True):
        client.submit(task, [blanket(), star(task, 16)], annotator)

    rows = [*csv.DictReader(io.StringIO(cereals("vendor", "statement", "acme", "--csv")))]
    inert = ['\'=HYPERLINK("x")', "' @sum", "'007", 'a;=1,"b', "'[bold]Zoë"]
    assert [(row["annotator"], row["amount"]) for row in rows] == [(a, "0.09") for a in inert]
    table = cereals("vendor", "statement", "acme")
    assert "[bold]Zoë" in table
    assert "Total: 0.45 USD" in table
    past = json.loads(cereals("vendor", "statement", "acme", "--before", "2020-01-01", "--json"))
    assert past == {"vendor": "acme", "lines": [], "totals": {}}


def test_work_is_reviewed_and_an_annotator_withdrawn_by_command(embedded, cereals):
    client = embedded.vendor()
    embedded.publish(tiles(5))
    *given, dark = client.lease(5).tasks
    for task, annotator in zip(given, ["ann", "bob", "bob", "cy"], strict=True):
        client.submit(task, [blanket(int(annotator == "bob"))], annotator)
    client.skip(dark, "too dark")

    cereals("review", "accept", "1")
    with pytest.raises(CerealsError, match="no submission 9"):
        cereals("review", "reject", "4", "9", "--reason", "blurry")
    cereals("review", "reject", "4", "--reason", "blurry")
    assert "Submissions withdrawn: 2" in cereals("review", "withdraw", "acme", "bob")
    listed = json.loads(cereals("review", "list", "--json"))
    assert [s["verdict"] for s in listed] == ["rejected", "withdrawn", "withdrawn", "accepted"]
    assert "accepted" in cereals("review", "list", "--vendor", "acme", "--annotator", "ann")
    assert "too dark" in cereals("review", "skips")
    assert json.loads(cereals("review", "quality", "--json")) == []

    assert [patch.labels.max() for patch in embedded.patches()] == [0]
    assert [task.HasField("rework") for task in client.lease(9).tasks] == [0, 0, 1, 0]
    assert json.loads(cereals("vendor", "list", "--json"))[0]["earned"] == {"USD": "0.174"}
