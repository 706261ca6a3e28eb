"""Drawn regions in labeling.proto: how a task is described, pictured and read back."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from cereals import wire
from cereals.gateway import fields
from cereals.v1 import labeling_pb2 as pb
from cereals_common.data.images import encode_photo_png, encode_png
from cereals_common.data.pictures import Pictures
from cereals_common.geometry.raster import covered
from cereals_common.geometry.shapes import load_shapes
from cereals_common.ledger import annotations, review
from cereals_common.ledger.submissions import Work
from cereals_common.ledger.task import Task
from cereals_common.records import NO_LABEL, Labels, PoolImage
from cereals_common.tasks.refusals import Reason, RefusedError
from cereals_common.tasks.regions import Drawing, Regions


@dataclass(frozen=True)
class RegionCodec:
    """Translates between the image's frame, which the ledger keeps, and the picture's."""

    pictures: Pictures
    background: int | None
    """The class of pixels that no shape covers; with None, they are refused."""

    def describe(self, tx: Connection, task: Task) -> pb.Task:
        """The picture and the regions, with any rejected work or pre-label to start from."""
        frame = task.picture
        shift = -frame.top, -frame.left
        message = pb.Task(
            picture=wire.write_picture(task.image, frame),
            regions=[wire.write_region(region.shifted(*shift)) for region in task.regions],
        )
        if task.rework_id:
            earlier = annotations.drawing(tx, task.rework_id)
            shapes = (shape.shifted(*shift) for shape in earlier.shapes)
            message.rework.reason = review.get(tx, task.rework_id).reason
            message.rework.shapes.extend(wire.write_shapes(shapes, earlier.scopes))
        elif task.prelabel:
            prelabel = (shape.shifted(*shift) for shape in load_shapes(task.prelabel))
            message.prelabel.extend(wire.write_shapes(prelabel))
        return message

    def render(
        self, request: pb.ReadImageRequest, task: Task, images: Mapping[int, PoolImage]
    ) -> bytes:
        """The task's picture as a PNG, black outside the parts that the vendor may see."""
        if request.question_index or request.view > request.VIEW_PLAIN:
            raise fields.bad("this task has regions, and so no questions and only the plain view")
        frame = task.picture
        if task.shown == [frame]:
            return encode_photo_png(self.pictures.crop(task.image, frame))
        picture = np.zeros((*frame.size_hw, 3), np.uint8)
        for part in task.shown:
            inside = part.shifted(-frame.top, -frame.left)
            picture[inside.slices] = self.pictures.crop(task.image, part)
        return encode_png(picture)

    def read(
        self,
        request: pb.SubmitAnnotationRequest,
        task: Task,
        images: Mapping[int, PoolImage],
        class_count: int,
    ) -> Work:
        """Check and rasterise the submitted shapes."""
        if request.answers or request.revision:
            raise fields.bad("this task has regions to draw, and takes no answers or revision")
        if not request.shapes:
            raise fields.bad("there are no shapes; to hand in nothing, call SkipTask with a reason")
        frame = task.picture
        shapes = wire.read_shapes(request.shapes, class_count, len(task.candidates))
        drawing = Drawing(
            [shape.shifted(frame.top, frame.left) for shape in shapes],
            wire.read_scopes(request.shapes),
        )
        labels = Regions().to_labels(
            task.candidates,
            images,
            drawing,
            fill=NO_LABEL if self.background is None else self.background,
            prelabel=load_shapes(task.prelabel) if task.prelabel else (),
        )
        if self.background is None:
            _refuse_gaps(task, drawing, labels)
        return Work(labels, drawing)


def _refuse_gaps(task: Task, drawing: Drawing, labels: Labels) -> None:
    """Raise `RefusedError` if a pixel of a region has no shape over it, not even an unsure one."""
    problems = []
    for position, patch in enumerate(labels.patches):
        if (patch.labels == NO_LABEL).any():
            rows, columns = (~covered(drawing.within(position), patch.region)).nonzero()
            if len(rows):
                inside = patch.region.shifted(-task.picture.top, -task.picture.left)
                problems.append(
                    f"region {position} has {len(rows)} unlabelled pixels, the first at "
                    f"x={inside.left + columns[0]}, y={inside.top + rows[0]}"
                )
    if problems:
        message = "cover every pixel of each region, with 'unsure' where need be"
        raise RefusedError(Reason.REGION_UNLABELLED, message, problems)
