"""The pixels that a vendor is shown."""

import logging

import numpy as np

from cereals_common.data.images import encode_png
from cereals_common.errors import BadInputError
from cereals_common.ledger.task import Task
from cereals_common.records import Load
from cereals_common.tasks.refusals import Reason, RefusedError

log = logging.getLogger(__name__)


def render(task: Task, load: Load) -> bytes:
    """A task's picture as a PNG, black wherever the vendor has no business looking."""
    try:
        pixels = load(task.image)
    except BadInputError as error:
        log.error("cannot show %s: %s", task.image.uri, error)
        raise RefusedError(Reason.IMAGE_UNREADABLE, "the image is lost; skip the task") from None
    frame = task.picture
    picture = np.zeros((*frame.size_hw, 3), np.uint8)
    for part in task.shown:
        picture[part.shifted(-frame.top, -frame.left).slices] = pixels[part.slices]
    return encode_png(picture)
