"""What a drawing costs: the one place where shapes become a region's labels and clicks.

Clicks are counted on the labels, not on the points that were sent, so hidden shapes and needless
vertices earn nothing. Each visible piece costs the vertices of its outline, simplified to a pixel.
Masks pay for every outline. Polygons overlap, so they pay less for an edge that two pieces share.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.outlines import NO_POINTS, Outline, Points, trace_outlines
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.records import NO_LABEL, Patch, PoolImage

CORNER_CLICKS = 4
SHAPE_PIXELS = 16
"""The least that a piece has if it counts as a shape."""
SLIVER_CLICKS = 3
"""The least that a piece costs if the region's border cuts it."""
_SPECK_SHARE = 0.2
"""The most that specks add to the clicks of the other pieces."""
_COVERED_WEIGHT = 0.7
_BACKDROP_WEIGHT = 0.25
"""What a vertex counts under a smaller piece's edge: in most pieces, and in the largest.

They stand for the points that people place under other shapes, and are set so that the polygons of
generated street scenes earn about as many clicks as they have vertices.
"""
_AROUND = np.array([(x, y) for x in range(3) for y in range(3)])


def make_patch(
    image: PoolImage,
    region: Region,
    shapes: Sequence[Shape],
    fill: int = NO_LABEL,
    prelabel: Sequence[Shape] = (),
) -> Patch:
    """Rasterise checked shapes, which are in the image's frame, within a region, and price them.

    With a `prelabel`, only the corrections are paid. They say nothing of the cost of drawing from
    scratch, so the patch then has no vertices.
    """
    labels = rasterise(shapes, region, fill)
    if prelabel:
        given = rasterise(prelabel, region, fill)
        if np.array_equal(labels, given):
            return Patch.of(image, region, labels)
        outlines = trace_outlines(labels, _corrected_pixels(labels, given))
        clicks = max(_clicks(outlines, image, region)[0], 1)
        return Patch.of(image, region, labels, clicks, shapes=_shape_count(outlines))

    unpainted = fill != NO_LABEL and all(shape.class_id != fill for shape in shapes)
    layered = unpainted or any(isinstance(shape, Polygon) for shape in shapes)
    outlines = [o for o in trace_outlines(labels) if layered or o.class_id != NO_LABEL]
    clicks, vertices = _clicks(outlines, image, region, layered)
    whole = region == Region.whole(image.size_hw)
    if not (whole and clicks):
        clicks = max(clicks, CORNER_CLICKS)
    vertices_xy = np.add(vertices, (region.left + 0.5, region.top + 0.5), dtype=np.float32)
    # On the border, a vertex is forced by the region, and says nothing of the image.
    free = vertices_xy if whole else vertices_xy[region.contains(vertices_xy, 1)]
    return Patch.of(image, region, labels, clicks, free, _shape_count(outlines))


def _corrected_pixels(labels: NDArray[np.uint8], prelabel: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Where labels differ from a pre-label by more than an edge that has moved by one pixel."""
    changed: NDArray[np.bool_] = labels != prelabel
    deep, padded = changed.copy(), np.pad(prelabel, 1, mode="edge")
    for y, x in np.ndindex(3, 3):
        deep &= labels != padded[y : y + labels.shape[0], x : x + labels.shape[1]]
    changed &= cv2.dilate(deep.view(np.uint8), np.ones((3, 3), np.uint8)).astype(np.bool_)
    return changed


def _shape_count(outlines: Sequence[Outline]) -> int:
    return sum(each.class_id != NO_LABEL and each.pixels >= SHAPE_PIXELS for each in outlines)


def _clicks(
    outlines: Sequence[Outline], image: PoolImage, region: Region, layered: bool = False
) -> tuple[int, Points]:
    """The outlines' clicks, with a limit on what specks add, and the vertices that are paid."""
    pieces = [outline for outline in outlines if not outline.is_speck]
    specks = [outline for outline in outlines if outline.is_speck]

    def slivers(some: Sequence[Outline]) -> int:
        few = (o for o in some if len(o.vertices) < SLIVER_CLICKS and _is_cut(o, image, region))
        return sum(SLIVER_CLICKS - len(outline.vertices) for outline in few)

    paid = _layered_vertices(pieces, region) if layered else _vertices(pieces)
    clicks = len(paid) + slivers(pieces)
    if layered and region != Region.whole(image.size_hw):
        clicks += CORNER_CLICKS
    room, small = round(_SPECK_SHARE * clicks), _vertices(specks)
    return clicks + min(len(small) + slivers(specks), room), np.concatenate([paid, small[:room]])


def _vertices(outlines: Sequence[Outline]) -> Points:
    return np.concatenate([NO_POINTS, *(outline.vertices for outline in outlines)])


def _layered_vertices(outlines: Sequence[Outline], region: Region) -> Points:
    """The vertices that are paid if each piece is drawn over the larger ones, less the corners."""
    stack = sorted(outlines, key=lambda outline: -cv2.contourArea(outline.points))
    height, width = region.size_hw
    top_layer = np.zeros((height + 2, width + 2), np.int32)
    for layer, outline in enumerate(stack[1:], 1):
        top_layer[outline.points[:, 1] + 1, outline.points[:, 0] + 1] = layer
    vertices = _vertices(stack)
    layers = np.arange(len(stack)).repeat([len(outline.vertices) for outline in stack])
    near = vertices[:, None] + _AROUND
    covered = top_layer[near[..., 1], near[..., 0]].max(axis=1) > layers
    weights = np.where(covered, np.where(layers, _COVERED_WEIGHT, _BACKDROP_WEIGHT), 1)
    weights[((vertices == 0) | (vertices == (width - 1, height - 1))).all(axis=1)] = 0
    paid: Points = vertices[np.diff(np.floor(weights.cumsum() + 1e-6), prepend=0) > 0]
    return paid


def _is_cut(outline: Outline, image: PoolImage, region: Region) -> bool:
    """Whether a piece, smaller than the region, touches a side that the image goes on beyond."""
    left, top, width, height = cv2.boundingRect(outline.points)
    return (height, width) != region.size_hw and (
        top == 0 < region.top
        or left == 0 < region.left
        or region.top + top + height == region.bottom < image.height
        or region.left + left + width == region.right < image.width
    )
