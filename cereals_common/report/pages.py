"""The templates, which escape all that they are given."""

from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from cereals_common.report import figures

STYLE = files("cereals_common.report").joinpath("templates/style.css").read_text("utf-8")


def templates(*packages: str) -> Environment:
    """A Jinja environment with the shared templates and each named package's `templates`."""
    environment = Environment(
        loader=ChoiceLoader([*map(PackageLoader, (*packages, "cereals_common.report"))]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    formatters = (
        figures.count,
        figures.percent,
        figures.short_percent,
        figures.compact,
        figures.plural,
        figures.gain,
        figures.hours,
    )
    environment.filters |= {each.__name__: each for each in formatters}
    return environment
