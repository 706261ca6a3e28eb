"""Running `cereals` as a user does."""

import json
import os
import subprocess
import sys

import yaml

from tests.support.models import TINY

CEREALS = [sys.executable, "-m", "cereals"]
FREE_PORTS = {"gateway": {"port": 0}, "console": {"port": 0}, "labeller": {"port": 0}}


def cereals(*arguments, cwd=None, status=0, env=None):
    """What the command printed: on stdout, or on stderr if it is meant to fail."""
    ended = subprocess.run(
        [*CEREALS, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == status, ended.stdout + ended.stderr
    return ended.stderr if status else ended.stdout


def status_of(folder):
    return json.loads(cereals("status", "--json", cwd=folder))


def write_settings(folder, **sections):
    """A `cereals.yaml` with the tiny model and free ports."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cereals.yaml").write_text(yaml.safe_dump(TINY | FREE_PORTS | sections))


def as_typed(section):
    """A section as it is written in `cereals.yaml`, its secrets included."""
    return {
        name: value.get_secret_value() if hasattr(value, "get_secret_value") else value
        for name, value in section.model_dump(exclude_defaults=True).items()
    }
