"""What people draw, how it is checked, and how it is stored."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL

MAX_COORDINATE = 1_000_000
MAX_VERTICES = 1_000_000
_VERSION = b"\x01"


@dataclass(frozen=True, slots=True, eq=False)
class Polygon:
    """Rings of (n, 2) xy vertices, filled together by the even-odd rule; `NO_LABEL` is "unsure"."""

    class_id: int
    rings: tuple[NDArray[np.float64], ...]

    def shifted(self, down: int, right: int) -> "Polygon":
        return Polygon(self.class_id, tuple(np.add(ring, (right, down)) for ring in self.rings))


@dataclass(frozen=True, slots=True, eq=False)
class Brush:
    """Painted pixels: `inside` has the region's size. `NO_LABEL` is "unsure"."""

    class_id: int
    region: Region
    inside: NDArray[np.bool_]

    def shifted(self, down: int, right: int) -> "Brush":
        return Brush(self.class_id, self.region.shifted(down, right), self.inside)


Shape = Polygon | Brush


def check_shapes(shapes: Sequence[Shape], class_count: int) -> list[str]:
    """A message for each shape that cannot be used, naming it by its index from 0."""
    vertices = sum(len(r) for shape in shapes if isinstance(shape, Polygon) for r in shape.rings)
    if vertices > MAX_VERTICES:
        return [f"the shapes have {vertices:,} vertices, and the limit is {MAX_VERTICES:,}"]
    return [
        f"shape {index} {problem}"
        for index, shape in enumerate(shapes)
        if (problem := _problem(shape, class_count))
    ]


def _problem(shape: Shape, class_count: int) -> str | None:
    if shape.class_id != NO_LABEL and not 0 <= shape.class_id < class_count:
        return f"has the unknown class {shape.class_id}; ids run from 0 to {class_count - 1}"
    if isinstance(shape, Brush):
        if shape.inside.shape != shape.region.size_hw or not shape.inside.size:
            return f"has a mask of size {shape.inside.shape} in a box of {shape.region.size_hw}"
        return None
    if (fewest := min(map(len, shape.rings), default=0)) < 3:
        return f"has a ring of {fewest} points; a ring needs at least 3"
    for ring in shape.rings:
        if not (furthest := np.abs(ring).max()) <= MAX_COORDINATE:
            return f"has the coordinate {furthest:g}; expected one within ±{MAX_COORDINATE:,}"
    return None


def dump_shapes(shapes: Sequence[Shape]) -> bytes:
    """Serialise shapes: a version byte, then, deflated, a line of JSON and their raw numbers."""
    header: list[tuple[str, int, list[int]]] = []
    body = []
    for shape in shapes:
        if isinstance(shape, Polygon):
            header.append(("polygon", int(shape.class_id), [len(ring) for ring in shape.rings]))
            body += [ring.astype("<f8").tobytes() for ring in shape.rings]
        else:
            box = shape.region.top, shape.region.left, shape.region.bottom, shape.region.right
            header.append(("brush", int(shape.class_id), [*map(int, box)]))
            body.append(np.packbits(shape.inside).tobytes())
    return _VERSION + zlib.compress(b"".join([json.dumps(header).encode(), b"\n", *body]), 1)


def load_shapes(data: bytes) -> list[Shape]:
    if data[:1] != _VERSION:
        raise BadInputError(f"shapes stored as version {data[:1].hex()} need a newer CEREALS")
    header, _, body = zlib.decompress(data[1:]).partition(b"\n")
    shapes: list[Shape] = []
    offset = 0
    for kind, class_id, sizes in json.loads(header):
        if kind == "polygon":
            points = np.frombuffer(body, "<f8", 2 * sum(sizes), offset).reshape(-1, 2)
            shapes.append(Polygon(class_id, tuple(np.split(points, np.cumsum(sizes)[:-1]))))
            offset += points.nbytes
        else:
            region = Region(*sizes)
            bits = np.frombuffer(body, np.uint8, (region.pixels + 7) // 8, offset)
            inside = np.unpackbits(bits, count=region.pixels).view(np.bool_)
            shapes.append(Brush(class_id, region, inside.reshape(region.size_hw)))
            offset += bits.nbytes
    return shapes
