"""This release's number, and whether it may read what another has stored."""

from cereals_common.errors import CerealsError

VERSION = "0.2.0"


def check_readable(what: str, oldest_reader: str) -> None:
    """Refuse stored data that names a later release as the oldest that can read it."""
    if [*map(int, oldest_reader.split("."))] > [*map(int, VERSION.split("."))]:
        raise CerealsError(
            f"{what} needs CEREALS {oldest_reader} or later, and this is {VERSION}; upgrade it"
        )
