"""A simulation's results as one HTML file, which needs nothing else to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from markupsafe import Markup
from PIL import Image

from cereals_common.experiments import curves
from cereals_common.experiments.results import (
    CurvePoint,
    ExampleImage,
    Run,
    SimulationResults,
    StrategyResult,
    read_results,
)
from cereals_common.geometry.regions import Region
from cereals_common.report import plots
from cereals_common.report.figures import short_percent
from cereals_common.report.overlays import data_url, heat_png
from cereals_common.report.pages import STYLE, templates

REPORT_FILE = "report.html"
_MOST_DOTS = 600
_Axis = Literal["clicks", "pixels", "hand", "assisted"]


@dataclass(frozen=True)
class _Cost:
    regions: int
    predicted: float
    real: float
    chart: plots.Chart


@dataclass(frozen=True)
class _Shown:
    """An `ExampleImage` with its files as data URLs."""

    name: str
    box: Region
    picks: Sequence[Region]
    photo: str
    information: str | None
    clicks: str | None


@dataclass(frozen=True)
class _StrategyRow:
    name: str
    outcome: StrategyResult
    seed_c95: Sequence[float | None]
    iou: Sequence[float | None]
    cost: _Cost | None
    pictures: Sequence[_Shown]


def write_report(out: Path, sections: Sequence[Markup] = ()) -> Path:
    """Report the results in `out`, with any further `sections` of HTML after the charts."""
    results = read_results(out)
    strategies = [
        _StrategyRow(
            name,
            outcome,
            [_c95(run, results.full_miou) for run in outcome.runs],
            _iou_by_class(outcome.runs, results),
            _cost(outcome.runs, colour),
            [_shown(out, picture) for picture in outcome.pictures],
        )
        for colour, (name, outcome) in enumerate(results.strategies.items())
    ]
    reached = [each for each in strategies if each.outcome.c95 is not None]
    template = templates().get_template("simulation.html")
    page = template.render(
        results=results,
        strategies=strategies,
        best=min(reached, key=lambda each: each.outcome.c95 or 0, default=None),
        by_clicks=_learning_curves(results, "clicks"),
        by_pixels=_learning_curves(results, "pixels"),
        by_minutes={
            "by hand": _learning_curves(results, "hand"),
            "assisted": _learning_curves(results, "assisted"),
        }
        if any(each.outcome.paces for each in strategies)
        else None,
        sections=sections,
        style=STYLE,
    )
    (out / REPORT_FILE).write_text(page, "utf-8", "replace")
    return out / REPORT_FILE


def _c95(run: Run, full_miou: float) -> float | None:
    crossed = curves.crossing(curves.curve_of(run.rounds), curves.LEVEL * full_miou)
    return crossed.clicks if crossed else None


def _learning_curves(results: SimulationResults, share: _Axis) -> plots.Chart:
    series = [
        _mean_and_spread(name, outcome, share, colour)
        for colour, (name, outcome) in enumerate(results.strategies.items())
    ]
    full, level = results.full_miou, curves.LEVEL * results.full_miou
    points = [point for each in series for point in each.spread]
    along = [x for x, _ in points]
    noun = f"simulated {share}" if share == "clicks" and results.simulated_clicks else share
    return plots.Chart(
        plots.logarithmic(f"Share of the set's {noun}", along, short_percent)
        if share in ("clicks", "pixels")
        else plots.logarithmic("Modelled minutes", along, "{:,g}".format),
        plots.linear("mIoU", [full, level, *(y for _, y in points)], short_percent),
        series,
        [plots.Guide("full supervision", full, full), plots.Guide("95% of it", level, level)],
    )


def _along(point: CurvePoint, axis: _Axis) -> float:
    """A point's place on an axis: a share of the set's clicks or pixels, or minutes."""
    if axis in ("clicks", "pixels"):
        return float(getattr(point, axis))
    return float(getattr(point.seconds, axis)) / 60


def _mean_and_spread(name: str, outcome: StrategyResult, share: _Axis, colour: int) -> plots.Series:
    """A strategy's mean curve, with the band between its seeds at equal clicks."""
    if not outcome.curve:
        return plots.Series(name, (), colour)
    along = [_along(point, share) for point in outcome.curve]
    clicks = [point.clicks for point in outcome.curve]
    seeds = [
        np.interp(clicks, [r.clicks for r in run.rounds], [r.quality.miou for r in run.rounds])
        for run in outcome.runs
    ]
    low, high = (
        [*zip(along, edge.tolist(), strict=True)] for edge in (np.min(seeds, 0), np.max(seeds, 0))
    )
    mean = [(_along(point, share), point.miou) for point in outcome.curve]
    return plots.Series(name, mean, colour, dots=len(mean) < 12, spread=low + high[::-1])


def _iou_by_class(runs: Sequence[Run], results: SimulationResults) -> list[float | None]:
    """Each class's mean IoU over seeds, at the highest budget that all strategies reached."""
    budget = results.budgets[1] if results.budgets else np.inf

    def mean(class_id: int) -> float | None:
        known = [
            [(r.clicks, iou) for r in run.rounds if (iou := r.quality.iou[class_id]) is not None]
            for run in runs
        ]
        seeds = [np.interp(budget, *np.transpose(points)) for points in known if points]
        return float(np.mean(seeds)) if seeds else None

    return [*map(mean, range(len(results.classes)))]


def _cost(runs: Sequence[Run], colour: int) -> _Cost | None:
    scored = [done for run in runs for done in run.rounds if done.scored]
    pairs = [(pick.predicted_clicks, pick.clicks) for done in scored for pick in done.picks]
    if not pairs:
        return None
    chart = plots.predicted_against_real(pairs[:: -(-len(pairs) // _MOST_DOTS)], colour)
    predicted, real = np.sum(pairs, 0).tolist()
    return _Cost(len(pairs), predicted, real, chart)


def _shown(out: Path, picture: ExampleImage) -> _Shown:
    def heat(path: str | None) -> str | None:
        return path and data_url(heat_png(np.asarray(Image.open(out / path))), "image/png")

    return _Shown(
        picture.name,
        Region.whole(picture.size_hw),
        picture.picks,
        data_url((out / picture.image).read_bytes(), "image/jpeg"),
        heat(picture.information),
        heat(picture.clicks),
    )
