"""What the question page shows the owner about the model, as JSON."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals.console.visit import Prelabeller
from cereals.scorer_client import PrelabelCall
from cereals_common.data.images import encode_jpeg
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.ledger import activity, browsing, classes, models
from cereals_common.project import Project
from cereals_common.quality.progress import comparable_mious, labels_stopped_paying
from cereals_common.report.overlays import View, data_url, labels_png

_PREVIEWS = 3
_MOST_HW = (512, 768)
"""A larger image is previewed by its middle, since questions wait while the scorer predicts."""
_LEAST_NAMED_DEPTH = 4


def read_progress(project: Project) -> dict[str, object]:
    """The current model's score, the curve that led to it, and what the project is doing."""
    with project.ledger.read() as tx:
        model, history, now = models.current(tx), models.history(tx), activity.get(tx)
    known = model.evaluation if model else None
    return {
        "activity": str(now),
        "model": model and model.id,
        "miou": model and model.miou,
        "interval": known and known.interval,
        "answers": known.answers if known else 0,
        "history": _curve([each for each in history if model and each.id <= model.id]),
        "plateau": labels_stopped_paying(history),
    }


def _curve(history: list[models.Model]) -> list[tuple[float, ...]]:
    """Each promoted model's answers, mIoU and interval, as on the last one's validation labels."""
    scores, rows = comparable_mious(history), list[tuple[float, ...]]()
    for each in history:
        if each.promoted and each.id in scores and (known := each.evaluation) and known.interval:
            bounds = np.add(known.interval, scores[each.id] - (each.miou or 0)).clip(0, 1)
            rows.append((known.answers, scores[each.id], *bounds.tolist()))
    return rows


def previews(project: Project, predict: Prelabeller) -> list[dict[str, object]]:
    """The current model's prediction on a few images, none of which is held out."""
    with project.ledger.read() as tx:
        model, listed = models.current(tx), classes.listing(tx)
        images = browsing.spread_over_pool(tx, _PREVIEWS)
    if not (model and model.key):
        return []
    shown: list[dict[str, object]] = []
    for image in images:
        height, width = np.minimum(image.size_hw, _MOST_HW).tolist()
        corner = (image.height - height) // 2, (image.width - width) // 2
        view = View(Region.whole((height, width)).shifted(*corner), max(_MOST_HW))
        call = PrelabelCall(model_key=model.key, image=image, regions=[view.box])
        labels = rasterise(predict(call), view.box)
        overlay = labels_png([(view.box, labels)], [each.colour for each in listed], view)
        shown.append(
            {
                "photo": data_url(
                    encode_jpeg(project.pictures.crop(image, view.box), 90), "image/jpeg"
                ),
                "overlay": data_url(overlay, "image/png"),
                "shape": width / height,
                "names": _name_places(labels, listed),
            }
        )
    return shown


def _name_places(labels: NDArray[np.uint8], listed: list[classes.Class]) -> list[dict[str, object]]:
    """Where to write each class's name, as fractions: deepest inside it, the roomiest first."""
    places = []
    for class_id in np.intersect1d(labels, range(len(listed))).tolist():
        inside = np.pad(labels == class_id, 1).astype(np.uint8)
        _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(inside, cv2.DIST_L2, 3))
        places.append((depth, listed[class_id].name, x / inside.shape[1], y / inside.shape[0]))
    return [
        {"name": name, "x": x, "y": y}
        for depth, name, x, y in sorted(places, reverse=True)
        if depth >= _LEAST_NAMED_DEPTH
    ]
