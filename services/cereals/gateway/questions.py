"""Sheets of questions in labeling.proto: how one is described, pictured and read back."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals import wire
from cereals.gateway import fields
from cereals.v1 import labeling_pb2 as pb
from cereals_common.data.images import encode_jpeg
from cereals_common.data.pictures import Pictures
from cereals_common.geometry.regions import Region
from cereals_common.ledger import review, tasks
from cereals_common.ledger.submissions import Work
from cereals_common.ledger.task import Task, with_margin
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.tasks.questions import Questions

Pixels = NDArray[np.uint8]

_PLAIN_SIDE, _CONTEXT_SIDE, _CLOSE_UP_SIDE = 2048, 768, 384
_LEAST_REACH, _MOST_REACH = 24, 96
"""Bounds on how many of the image's pixels a close-up shows on each side of the point."""
_OUTSIDE = (64, 64, 64)
_QUALITY = 92


@dataclass(frozen=True)
class QuestionCodec:
    """Sends nothing by which a validation question or a check differs from any other."""

    pictures: Pictures

    def describe(self, tx: Connection, task: Task) -> pb.Task:
        """Each question's picture and its point in it, with the reason for any rework."""
        message, images = pb.Task(), tasks.images_of(tx, task)
        for question in task.candidates:
            image, point = images[question.image_id], question.region
            frame = _frame(task, image, point)
            message.questions.add(
                picture=wire.write_picture(image, frame),
                x=point.left - frame.left,
                y=point.top - frame.top,
            )
        if task.rework_id:
            message.rework.reason = review.get(tx, task.rework_id).reason
        return message

    def render(
        self, request: pb.ReadImageRequest, task: Task, images: Mapping[int, PoolImage]
    ) -> bytes:
        """One view of one question, as a JPEG."""
        question = task.candidates[_checked_index(request.question_index, task)]
        image = images[question.image_id]
        frame = _frame(task, image, question.region)
        if request.view == request.VIEW_CLOSE_UP:
            picture = _close_up(self.pictures, image, frame, question.region)
        elif request.view == request.VIEW_CONTEXT:
            picture = _context(self.pictures, image, frame, question.region)
        elif request.view in (request.VIEW_UNSPECIFIED, request.VIEW_PLAIN):
            picture = self.pictures.crop(image, frame)
        else:
            raise fields.bad(f"there is no view {request.view}")
        return encode_jpeg(picture, _QUALITY)

    def read(
        self,
        request: pb.SubmitAnnotationRequest,
        task: Task,
        images: Mapping[int, PoolImage],
        class_count: int,
    ) -> Work:
        """Check the submitted answers."""
        if request.shapes or not request.answers:
            raise fields.bad("a sheet takes at least one answer, and no shapes")
        if request.revision < 0:
            raise fields.bad(f"revision is {request.revision}; it cannot be negative")
        given: list[int | None] = [None] * len(task.candidates)
        for answer in request.answers:
            if given[index := _checked_index(answer.question_index, task)] is not None:
                raise fields.bad(f"question {index} has two answers")
            known = answer.HasField("class_id") and 0 <= answer.class_id < class_count
            if not (known or answer.unsure):
                raise fields.bad(
                    f"the answer to question {index} needs a class_id from 0 to {class_count - 1}, "
                    "or unsure"
                )
            given[index] = NO_LABEL if answer.unsure else answer.class_id
        rest = tuple(q for q, answer in zip(task.candidates, given, strict=True) if answer is None)
        labels = Questions().to_labels(task.candidates, images, given)
        return Work(labels, rest=rest, revision=request.revision)


def _checked_index(index: int, task: Task) -> int:
    if not 0 <= index < len(task.candidates):
        raise fields.bad(f"question_index is {index}; expected 0 to {len(task.candidates) - 1}")
    return index


def _frame(task: Task, image: PoolImage, point: Region) -> Region:
    """The part of an image that a question shows: all that is allowed, up to a bearable size."""
    allowed = with_margin(point, task.margin if task.masked else None, image)
    height, width = (min(side, _PLAIN_SIDE) for side in allowed.size_hw)
    top = min(max(point.top - height // 2, allowed.top), allowed.bottom - height)
    left = min(max(point.left - width // 2, allowed.left), allowed.right - width)
    return Region(top, left, top + height, left + width)


def _close_up(pictures: Pictures, image: PoolImage, frame: Region, point: Region) -> Pixels:
    """Enlarge the surroundings of a pixel, which lands in the centre, and mark it."""
    reach = min(max(min(frame.size_hw) // 8, _LEAST_REACH), _MOST_REACH)
    box = frame.overlap(with_margin(point, reach + 2, image))  # cubic interpolation reads two more
    assert box is not None
    picture, y, x = pictures.crop(image, box), point.top - box.top, point.left - box.left
    zoom, centre = _CLOSE_UP_SIDE / (2 * reach + 1), (_CLOSE_UP_SIDE - 1) / 2
    move = np.array([[zoom, 0, centre - zoom * x], [0, zoom, centre - zoom * y]])
    size = _CLOSE_UP_SIDE, _CLOSE_UP_SIDE
    enlarged = cv2.warpAffine(picture, move, size, flags=cv2.INTER_CUBIC, borderValue=_OUTSIDE)
    return _mark(np.asarray(enlarged, np.uint8), centre, centre, radius=max(14, 3 * zoom))


def _context(pictures: Pictures, image: PoolImage, frame: Region, point: Region) -> Pixels:
    """Fit a question's frame to the size of a context, and mark its pixel."""
    scale = min(1, _CONTEXT_SIDE / max(frame.size_hw))
    height, width = (max(1, round(scale * side)) for side in frame.size_hw)
    fitted = pictures.crop(image, frame, (height, width))
    y, x = point.top - frame.top, point.left - frame.left
    return _mark(fitted, (y + 0.5) * scale - 0.5, (x + 0.5) * scale - 0.5, radius=9)


def _mark(picture: Pixels, y: float, x: float, radius: float) -> Pixels:
    """Draw a ring with four ticks outside it, in white on black, which shows on any colour."""

    def at(right: float, down: float) -> tuple[int, int]:
        return round(16 * (x + right * radius)), round(16 * (y + down * radius))

    for colour, width in (((0, 0, 0), 4), ((255, 255, 255), 2)):
        cv2.circle(picture, at(0, 0), round(16 * radius), colour, width, cv2.LINE_AA, 4)
        for right, down in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            ends = at(right, down), at(2.2 * right, 2.2 * down)
            cv2.line(picture, *ends, colour, width, cv2.LINE_AA, 4)
    return picture
