"""Shapes and rectangles to and from labeling.proto, for both ends of a call."""

from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from cereals.v1 import labeling_pb2 as pb
from cereals_common.geometry.raster import from_runs, to_runs
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import MAX_COORDINATE, Brush, Polygon, Shape, check_shapes
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.settings.tasks import MAX_MASK_PIXELS, MAX_SHAPES, MAX_VERTICES
from cereals_common.tasks.refusals import Reason, RefusedError

_STAND_IN = Polygon(NO_LABEL, (np.zeros((3, 2)),))


def read_region(box: pb.Rectangle) -> Region:
    return Region(box.y, box.x, box.y + box.height, box.x + box.width)


def write_region(region: Region) -> pb.Rectangle:
    height, width = region.size_hw
    return pb.Rectangle(x=region.left, y=region.top, width=width, height=height)


def write_picture(image: PoolImage, frame: Region) -> pb.Picture:
    """Describe the picture that shows `frame` of an image."""
    height, width = frame.size_hw
    corner = {"source_x": frame.left, "source_y": frame.top}
    return pb.Picture(height=height, width=width, source_sha256=image.sha256, **corner)


def write_shapes(
    shapes: Iterable[Shape], scopes: Iterable[int | None] | None = None
) -> list[pb.Shape]:
    """Shapes as messages; `scopes` gives each one's `region_index`."""
    written = []
    for shape, scope in zip(shapes, scopes or repeat(None), strict=False):
        message = pb.Shape(region_index=scope)
        if shape.class_id == NO_LABEL:
            message.unsure = True
        else:
            message.class_id = shape.class_id
        if isinstance(shape, Polygon):
            for ring in shape.rings:
                message.polygon.rings.add(xy=ring.ravel().tolist())
        else:
            message.mask.MergeFrom(
                pb.Mask(box=write_region(shape.region), runs=to_runs(shape.inside))
            )
        written.append(message)
    return written


def read_shapes(
    messages: Sequence[pb.Shape], class_count: int = NO_LABEL, region_count: int = 2**31
) -> list[Shape]:
    """Read and check shapes, or raise a refusal that names the bad ones by index."""
    _check_limits(messages)
    shapes, problems = [], []
    for index, message in enumerate(messages):
        problem = _problem(message, region_count)
        shapes.append(_STAND_IN if problem else _read(message))
        problems += [f"shape {index} {problem}"] if problem else []
    if problems := problems + check_shapes(shapes, class_count):
        raise RefusedError(Reason.BAD_SHAPES, "some shapes cannot be used", problems)
    return shapes


def read_scopes(messages: Sequence[pb.Shape]) -> list[int | None]:
    return [each.region_index if each.HasField("region_index") else None for each in messages]


def _check_limits(messages: Sequence[pb.Shape]) -> None:
    def within(limit: int, what: str, count: int) -> None:
        if count > limit:
            message = f"the submission has {count:,} {what}, and the limit is {limit:,}"
            raise RefusedError(Reason.LIMIT_EXCEEDED, message)

    within(MAX_SHAPES, "shapes", len(messages))
    rings = (ring for message in messages for ring in message.polygon.rings)
    within(MAX_VERTICES, "vertices", sum(len(ring.xy) // 2 for ring in rings))
    boxes = (message.mask.box for message in messages)
    within(MAX_MASK_PIXELS, "mask pixels", sum(abs(box.width * box.height) for box in boxes))


def _problem(message: pb.Shape, region_count: int) -> str | None:
    """What is wrong with a shape's message, of the faults that `check_shapes` cannot see."""
    if not (message.unsure or message.HasField("class_id")):
        return "has no class_id, and is not unsure"
    if message.class_id == NO_LABEL:
        return f"has the unknown class {NO_LABEL}; to give no class, set unsure"
    if not 0 <= message.region_index < region_count:
        return f"has the region_index {message.region_index}; expected 0 to {region_count - 1}"
    if message.HasField("polygon"):
        odd = any(len(ring.xy) % 2 for ring in message.polygon.rings)
        return "has a ring with an odd count of coordinates" if odd else None
    box = message.mask.box
    if min(box.width, box.height) < 1 or max(abs(box.x), abs(box.y)) > MAX_COORDINATE:
        return "has neither a polygon nor a mask with a usable box"
    if (total := sum(message.mask.runs)) != box.width * box.height:
        return f"has runs that add up to {total} in a box of {box.width}×{box.height}"
    return None


def _read(message: pb.Shape) -> Shape:
    class_id = NO_LABEL if message.unsure else message.class_id
    if message.HasField("polygon"):
        rings = (np.array(ring.xy[:]).reshape(-1, 2) for ring in message.polygon.rings)
        return Polygon(class_id, tuple(rings))
    box = read_region(message.mask.box)
    return Brush(class_id, box, from_runs(message.mask.runs[:]).reshape(box.size_hw))
