"""The templates, which escape all that they are given."""

from importlib.resources import files

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from cereals_common.report import figures

STYLE = files("cereals_common.report").joinpath("templates/style.css").read_text("utf-8")


def templates(*packages: str) -> Environment:
    """The shared templates, and those in the `templates` folder of each package named."""
    environment = Environment(
        loader=ChoiceLoader([*map(PackageLoader, (*packages, "cereals_common.report"))]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    writers = figures.count, figures.percent, figures.short_percent, figures.compact, figures.plural
    environment.filters |= {write.__name__: write for write in writers}
    return environment
