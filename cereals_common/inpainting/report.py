"""A study of inpainting as a section of the simulation report."""

from pathlib import PurePath

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from cereals_common.data.dataset import Dataset
from cereals_common.data.formats.colours import default_colour
from cereals_common.geometry.regions import Region
from cereals_common.geometry.segments import SIZES
from cereals_common.inpainting.calibration import Threshold
from cereals_common.inpainting.study import Study, truth_of
from cereals_common.inpainting.uncertainty import Inpainted
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.report import plots
from cereals_common.report.figures import short_percent
from cereals_common.report.overlays import View, data_url, labels_png, photo_jpeg
from cereals_common.report.pages import templates
from cereals_common.settings import Settings

_PICTURE_SIDE = 640
_WRONG, _REJECTED = "#ff2d2d", "#ffffff"


def section(study: Study, dataset: Dataset, settings: Settings) -> Markup:
    """Render a study's figures, charts and pictures as HTML."""
    threshold = study.threshold(settings.inpainting)
    levels = {level: (level / threshold.peak) ** 2 for level in range(threshold.peak + 1)}
    agreement = [(x, y) for level, x in levels.items() if (y := study.agreement(level)) is not None]
    coverage = [(x, study.coverage(level)) for level, x in levels.items()]
    (pixels, wrong), (_, wrong_without) = study.sums.errors_by_size.tolist()
    template = templates().get_template("inpainting.html")
    return Markup(
        template.render(
            study=study,
            threshold=threshold,
            classes=[*zip(dataset.classes, threshold.by_class, strict=True)],
            selection=settings.selection,
            charts=[_chart("Agreement", agreement), _chart("Coverage", coverage)],
            bands=[*zip(SIZES, pixels, wrong, wrong_without, strict=True)],
            shown=[_pictures(dataset, image, found, threshold) for image, found in study.shown],
        )
    )


def _chart(name: str, points: plots.Points) -> plots.Chart:
    x = plots.linear("Threshold, as a share of the highest uncertainty", [0, 1], short_percent)
    y = plots.linear(name, (value for _, value in points), short_percent)
    return plots.Chart(x, y, [plots.Series(name, points, dots=False)])


def _pictures(
    dataset: Dataset, image: PoolImage, found: Inpainted, threshold: Threshold
) -> tuple[str, Region, str, list[str]]:
    """An image's name, frame and photograph, and overlays of hints, result and errors."""
    truth, kept = truth_of(dataset, image), found.kept(threshold.level)
    view = View(Region.whole(image.size_hw), _PICTURE_SIDE)
    hints = np.where(found.labels == NO_LABEL, truth, np.uint8(NO_LABEL))
    errors = np.full_like(truth, NO_LABEL)
    errors[(kept != truth) & (kept != NO_LABEL) & (truth != NO_LABEL)] = 0
    errors[kept != found.labels] = 1

    def overlay(ids: NDArray[np.uint8], colours: list[str]) -> str:
        return data_url(labels_png([(view.box, ids)], colours, view), "image/png")

    colours = [*map(default_colour, range(len(dataset.classes)))]
    overlays = [overlay(ids, colours) for ids in (hints, np.minimum(hints, kept))]
    photo = data_url(photo_jpeg(dataset.load(image), view), "image/jpeg")
    overlays.append(overlay(errors, [_WRONG, _REJECTED]))
    return PurePath(image.uri).name, view.box, photo, overlays
