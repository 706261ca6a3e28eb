"""What every reader gives and every writer takes, apart from any project."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.formats.legend import Legend
from cereals_common.errors import BadInputError
from cereals_common.geometry.raster import bounds, covered, from_runs
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape, check_shapes
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import ImageSettings

MAX_SHAPES = 100_000
MAX_MASK_PIXELS = 1 << 30

Size = tuple[int, int]
"""Height and width."""


@dataclass(frozen=True)
class MaskSurvey:
    """What has been met in a set's masks, some of which can only be judged together."""

    sources: set[str] = field(default_factory=set)
    """How their values were read, in words."""
    only_black_and_white: list[bool] = field(default_factory=list)
    """For each mask of class ids that holds white, whether black is all that it holds besides."""
    whites: set[int] = field(default_factory=set)
    palette: set[tuple[int, str]] = field(default_factory=set)
    """The palette indices that were taken for values, with their colours."""
    blends: set[str] = field(default_factory=set)
    """Undeclared values and colours, which were taken for anti-aliasing."""


@dataclass(frozen=True)
class ReadContext:
    """What readers need, and their tally of the shapes that they leave out."""

    legend: Legend
    max_pixels: int = ImageSettings().max_pixels
    skipped: Counter[str] = field(default_factory=Counter)
    survey: MaskSurvey = field(default_factory=MaskSurvey)


@dataclass(frozen=True, slots=True)
class ImageEntry:
    """One image's entry in a label file. Its shapes are built when the image's size is known."""

    file: Path
    image: str
    """The image's name or path, as the file gives it."""
    build: Callable[[Size, ReadContext], Iterable[Shape]]
    objects: bool = True
    """Whether undrawn pixels are background, as opposed to unlabelled."""
    alias: str = ""
    """Another name for the image, to try when the first finds none."""
    accidental_order: bool = False
    """Whether the shapes are in the order of drawing, which their author may never have seen."""

    def shapes(self, size_hw: Size, context: ReadContext) -> list[Shape]:
        """Build and check the shapes, lowest first; none if nobody drew. Call within `reading`."""
        shapes: list[Shape] = []
        room = max(MAX_MASK_PIXELS, 16 * size_hw[0] * size_hw[1])
        for shape in self.build(size_hw, context):
            if isinstance(shape, Polygon) and max(map(len, shape.rings)) < 3:
                context.skipped["polygon of under 3 points"] += 1
                continue
            shapes.append(shape)
            room -= 0 if isinstance(shape, Polygon) else shape.inside.size
            if room < 0 or len(shapes) > MAX_SHAPES:
                raise BadInputError(
                    f"one image has over {MAX_SHAPES:,} shapes or {MAX_MASK_PIXELS:,} mask pixels"
                )
        if problems := check_shapes(shapes, len(context.legend.names)):
            raise BadInputError(problems[0])
        return shapes if any(shape.class_id != NO_LABEL for shape in shapes) else []


@dataclass(frozen=True)
class LabelFiles:
    """What a reader finds in some files."""

    drawings: list[ImageEntry]
    classes: Sequence[str] = ()
    """The class names that the files declare."""


@dataclass(frozen=True, slots=True)
class ImageShapes:
    """One image's shapes, to be written."""

    image: str
    size_hw: Size
    shapes: Sequence[Shape]


def check_size(stated_hw: Sequence[Any], size_hw: Size) -> None:
    """Refuse labels that state another size than their image's."""
    if all(stated_hw) and (stated := tuple(round(float(n)) for n in stated_hw)) != size_hw:
        turned = "; were they drawn without its EXIF rotation?" * (stated == size_hw[::-1])
        raise BadInputError(
            f"the labels are {stated[1]}×{stated[0]} but the image is "
            f"{size_hw[1]}×{size_hw[0]}{turned}"
        )


def boxes_only(file: Path) -> BadInputError:
    return BadInputError(
        f"{file}: it has boxes only, which do not say which pixels are the object; "
        "export polygons or masks"
    )


def area(shape: Shape) -> float:
    """Return a brush's pixel count, or the area within a polygon's first ring."""
    if isinstance(shape, Brush):
        return float(np.count_nonzero(shape.inside))
    x, y = shape.rings[0].T
    return (
        abs(float(x[1:] @ y[:-1] - y[1:] @ x[:-1] + x[0] * y[-1] - y[0] * x[-1])) / 2
        if len(x)
        else 0
    )


def largest_first(shapes: Iterable[Shape]) -> list[Shape]:
    """Order shapes that have no layers, so that the smaller lie on top."""
    return sorted(shapes, key=lambda shape: -area(shape))


def uncover(shapes: Sequence[Shape], size_hw: Size) -> list[Shape]:
    """Move each shape that a larger, later one of another class would wholly hide to the top."""
    boxes = np.array([(b.top, b.left, -b.bottom, -b.right) for b in map(bounds, shapes)])
    ids, hidden = np.array([shape.class_id for shape in shapes]), {}
    for at, shape in enumerate(shapes):
        around = (boxes[at:] <= boxes[at]).all(axis=1) & (ids[at:] != ids[at])
        above = [shapes[at + n] for n in np.flatnonzero(around & (ids[at:] != NO_LABEL)).tolist()]
        if above and (box := bounds(shape).overlap(Region.whole(size_hw))):
            own = covered([shape], box)
            if any(covered([o], box)[own].all() and area(o) > 1.5 * area(shape) for o in above):
                hidden[at] = shape
    shown = [shape for at, shape in enumerate(shapes) if at not in hidden]
    return shown + largest_first(hidden.values())


def above_boxes(boxes: Sequence[Shape], shapes: list[Shape], size_hw: Size) -> list[Shape]:
    """Lay shapes over the boxes of unreadable areas, except over a box that one would swallow."""
    drawn = [s for s in shapes if isinstance(s, Brush) or len(s.rings[0]) > 2] if boxes else ()
    return uncover([*boxes, *drawn], size_hw) if boxes else shapes


def unreadable(kind: str, corners: Any, size_hw: Size, context: ReadContext) -> Polygon:
    """Count an area that cannot be read, and return an unlabelled box around its points.

    Without points it may be anywhere, so the box is the whole image.
    """
    context.skipped[kind] += 1
    points = ring(corners if len(corners) else [0, 0, *size_hw[::-1]])
    return rectangle(NO_LABEL, [points.min(axis=0), points.max(axis=0)])


def ring(numbers: Any) -> NDArray[np.float64]:
    """Make (n, 2) vertices from pairs, or from x and y in turn."""
    return np.array(numbers, np.float64).reshape(-1, 2)


def pixels_of(runs: Sequence[int], size_hw: Size) -> NDArray[np.bool_]:
    """A row-major mask from run lengths, which must fill it exactly."""
    if sum(runs) != size_hw[0] * size_hw[1] or min(runs, default=0) < 0:
        raise BadInputError(f"a mask's runs do not fill its {size_hw[1]}×{size_hw[0]} pixels")
    return from_runs(runs).reshape(size_hw)


def rectangle(class_id: int, corners: Any, degrees: float = 0, pivot: Any = None) -> Polygon:
    """Make a rectangle from opposite corners, turned clockwise about `pivot` or its centre."""
    (x0, y0), (x1, y1) = ring(corners)
    return _turned(class_id, ring([x0, y0, x1, y0, x1, y1, x0, y1]), degrees, pivot)


def ellipse(class_id: int, centre: Any, radii: Any, degrees: float = 0) -> Polygon:
    """Make a polygon that stays within a twentieth of a pixel of an ellipse."""
    count = int(np.clip(10 * np.sqrt(np.abs(ring(radii)).max()), 12, 1000))
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = ring(centre) + ring(radii) * np.column_stack([np.cos(angles), np.sin(angles)])
    return _turned(class_id, points, degrees, None)


def _turned(class_id: int, points: NDArray[np.float64], degrees: float, pivot: Any) -> Polygon:
    if degrees:
        centre = points.mean(axis=0) if pivot is None else ring(pivot)
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        points = centre + (points - centre) @ np.array([[cos, sin], [-sin, cos]])
    return Polygon(class_id, (points,))
