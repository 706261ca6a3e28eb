"""Writes docs/settings.md and docs/commands.md from the code; `--check` only compares."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from cereals.cli.main import app
from cereals_common.settings import Settings
from cereals_common.settings.section import Section

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Made by `make generate`; change the code's docstrings instead. -->"

SETTINGS = """# Settings

Settings are read from the project's `cereals.yaml`, and each has a default. A variable overrides
the file: `CEREALS_ROUND__APPROVAL=true` sets `approval` under `round`, and a list or a mapping is
written as in YAML. A relative path starts at the project's folder. Services read settings when
they start.
"""
COMMANDS = """# Commands

Commands act on the project in the current folder, or on the one that `--project DIR` or
`CEREALS_PROJECT` names. The exit status is 0, 1 for a failure, or 2 for wrong use. With `--json`,
stdout holds one JSON document and nothing else.
"""


def settings_page(section: type[Section], name: str = "") -> Iterator[str]:
    if name:
        yield f"\n## `{name}`\n\n{one_line(section.__doc__)}".rstrip() + "\n"
    yield "| Setting | Default | Meaning |\n|---|---|---|"
    below = {}
    for key, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)]
        if inner:
            below[key + ".NAME" * (inner[0] is not field.annotation)] = inner[0]
        else:
            meaning = one_line(field.description) + choices(field)
            yield f"| `{key}` | {default_of(field)} | {meaning} |"
    for key, kind in below.items():
        yield from settings_page(kind, key)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return (
        "" if value in (None, "", (), {}) else f"`{json.dumps(value, default=str).strip(chr(34))}`"
    )


def choices(field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    values = [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]
    unnamed = [value for value in values if f"`{value}`" not in (field.description or "")]
    return f" One of {', '.join(f'`{v}`' for v in values)}." if unnamed and values[1:] else ""


def commands_page(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for key in command.list_commands(None):
            yield from commands_page(command.commands[key], f"{name} {key}")
        return
    context = typer.Context(command)
    usage = " ".join(command.collect_usage_pieces(context)[1:])
    usage = usage.replace("{", "").replace("}", "").upper()
    yield f"\n## `{f'{name} {usage}'.strip()}`\n\n{one_line(command.help)}"
    records = [p.get_help_record(context) for p in command.params if p.name != "project"]
    if rows := [record for record in records if record and record[1] != "[required]"]:
        yield "\n| | |\n|---|---|"
        for option, meaning in rows:
            option = re.sub(r" <[^|]*>", "" if option[0] != "-" else " VALUE", option)
            yield f"| `{one_line(option)}` | {one_line(meaning)} |"


def one_line(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


if __name__ == "__main__":
    pages = {
        "settings.md": [SETTINGS, *settings_page(Settings)],
        "commands.md": [COMMANDS.rstrip(), *commands_page(typer.main.get_command(app), "cereals")],
    }
    for file, lines in pages.items():
        text = "\n".join([GENERATED, *lines, ""])
        if "--check" not in sys.argv:
            (DOCS / file).write_text(text)
        elif (DOCS / file).read_text() != text:
            sys.exit(f"docs/{file} is out of date; run `make generate`")
