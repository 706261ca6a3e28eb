"""Generated images with their true polygons, for the demo and for tests."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cereals_common.data.formats import coco
from cereals_common.data.formats.drawings import ImageShapes, Size, ring
from cereals_common.geometry.raster import clip
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon

_STREET = ("sky", "building", "grass", "road", "tree", "car", "sign", "person")
_OBJECTS = ("background", "striped", "checked", "spotted", "marbled")
_MANY_OBJECTS = ("background", *(f"object {number}" for number in range(1, 21)))
_LOOKS_PER_CLASS, _PARTS_PER_OBJECT = 4, 3
_SKY, _BUILDING, _GRASS, _ROAD, _TREE, _CAR, _SIGN, _PERSON = range(len(_STREET))
_WHEELS = [
    (0.9, 0.12),
    (0.85, 0),
    (0.7, 0),
    (0.65, 0.12),
    (0.35, 0.12),
    (0.3, 0),
    (0.15, 0),
    (0.1, 0.12),
]
_CAR_OUTLINE = [
    (0, 0.12),
    (0, 0.5),
    (0.18, 0.6),
    (0.3, 1),
    (0.72, 1),
    (0.85, 0.6),
    (1, 0.55),
    (1, 0.12),
    *_WHEELS,
]
_SIGN_OUTLINE = [
    (0.42, 0),
    (0.42, 0.6),
    (0, 0.7),
    (0, 0.9),
    (0.5, 1),
    (1, 0.9),
    (1, 0.7),
    (0.58, 0.6),
    (0.58, 0),
]
_LEFT_OF_PERSON = [
    (0.45, 0.3),
    (0.4, 0),
    (0.15, 0),
    (0.2, 0.42),
    (0, 0.45),
    (0.1, 0.76),
    (0.38, 0.8),
    (0.3, 0.97),
]
_PERSON_OUTLINE = _LEFT_OF_PERSON + [(1 - x, y) for x, y in reversed(_LEFT_OF_PERSON)]

Floats = NDArray[np.float64]
Pattern = Callable[[Floats, Floats], NDArray[Any]]
"""From x and y to how much of a thing's second colour shows there, 0 to 1."""


@dataclass(frozen=True)
class _Thing:
    class_id: int
    outline: Floats
    colour: Floats
    second_colour: Floats
    pattern: Pattern
    parts: tuple["_Thing", ...] = ()
    """Painted over it, but not outlined in the labels."""


def generate_scenes(
    folder: Path,
    count: int,
    seed: int = 0,
    kind: Literal["scenes", "objects", "many-objects"] = "scenes",
    size_hw: Size = (192, 256),
) -> None:
    """Write a dataset of `count` training images, and a quarter as many for validation.

    "scenes" are streets, with a few small and rare classes. "objects" are large simple shapes that
    only their texture tells apart. "many-objects" are such shapes in 20 classes, each shape made of
    parts that look unlike, so that one point shows little of its class. Each split has `images/`
    and a COCO `annotations.json`.
    """
    names, compose = {
        "scenes": (_STREET, _street),
        "objects": (_OBJECTS, _objects),
        "many-objects": (_MANY_OBJECTS, _many_objects),
    }[kind]
    for split, (name, total) in enumerate([("train", count), ("val", max(2, count // 4))]):
        (folder / name / "images").mkdir(parents=True, exist_ok=True)
        sheets = []
        for number in range(total):
            random = np.random.default_rng([seed, split, number])
            things = [*compose(random, *size_hw)]
            # Quarters of a pixel are short to write, and exact in any floating-point type.
            shapes = [Polygon(t.class_id, (np.round(t.outline * 4) / 4,)) for t in things]
            sheets.append(ImageShapes(f"images/{name}_{number:05}.jpg", size_hw, shapes))
            picture = _photograph(random, things, size_hw)
            (folder / name / sheets[-1].image).write_bytes(
                cv2.imencode(".jpg", picture)[1].tobytes()
            )
        coco.write(folder / name, sheets, names)
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names))


def _street(random: Generator, height: int, width: int) -> Iterator[_Thing]:
    uniform = random.uniform
    horizon, centre = uniform(0.45, 0.62) * height, uniform(0.3, 0.7) * width

    def thing(class_id: int, outline: Any, colour: Any, second: Any, pattern: Pattern) -> _Thing:
        tint = random.normal(0, 14) + random.normal(0, 7, 3)
        return _Thing(class_id, ring(outline), colour + tint, second + tint, pattern)

    def standing(outline: Any, x: float, y: float, wide: float, tall: float) -> Floats:
        scale = 0.25 * height + 1.3 * (y - horizon)
        return (ring(outline) - (0.5, 0)) * (wide * scale, -tall * scale) + (x, y)

    sky = random.choice([(110, 165, 230), (175, 185, 200), (235, 185, 150)])
    yield thing(
        _SKY, [0, 0, width, 0, width, height, 0, height], sky, (245,) * 3, _clouds(random, 30)
    )
    for _ in range(random.integers(3, 8)):
        outline: Any = [(0, 0), (0, 1), (0.5, random.choice([1, 1.25])), (1, 1), (1, 0)]
        wall = random.choice([(170, 95, 75), (205, 190, 160), (125, 130, 140), (110, 145, 175)])
        block = standing(
            outline, uniform(0, width), horizon + 2, uniform(0.6, 1.5), uniform(0.6, 1.7)
        )
        yield thing(
            _BUILDING, block, wall, wall * uniform(0.3, 0.7), _checks(random, uniform(6, 13))
        )
    ground = [0, horizon, width, horizon, width, height, 0, height]
    grass = random.choice([(85, 140, 65), (150, 150, 85), (110, 125, 90)])
    yield thing(_GRASS, ground, grass, grass * 0.7, _clouds(random, 3))
    depth = np.linspace(0, 1, 6)
    middle = centre + uniform(-0.3, 0.3) * width * depth**2
    half, rows = width * (0.04 + uniform(0.35, 0.6) * depth), horizon + depth * (height - horizon)
    road = np.vstack(
        [np.column_stack([middle - half, rows]), np.column_stack([middle + half, rows])[::-1]]
    )

    def dashes(x: Floats, y: Floats) -> NDArray[Any]:
        return (abs(x - np.interp(y, rows, middle)) < (y - horizon) / 40) & (y % 16 < 9)

    yield thing(_ROAD, road, np.full(3, uniform(75, 135)), (225, 220, 195), dashes)
    for y in np.sort(
        horizon + uniform(0.03, 0.85, random.integers(4, 10)) ** 1.5 * (height - horizon)
    ):
        class_id = int(random.choice([_TREE, _CAR, _SIGN, _PERSON], p=[0.42, 0.34, 0.12, 0.12]))
        across = (
            uniform(-0.8, 0.8) if class_id == _CAR else random.choice([-1, 1]) * uniform(0.9, 1.7)
        )
        x = np.interp(y, rows, middle) + across * np.interp(y, rows, half)
        outline, wide, tall, colour, second = {
            _TREE: (
                _tree(random),
                0.75,
                uniform(0.8, 1.2),
                (45, 105, 50),
                (uniform(70, 190), 135, 55),
            ),
            _CAR: (_CAR_OUTLINE, 0.7, 0.32, uniform(40, 235, 3), (35, 45, 55)),
            _SIGN: (
                _SIGN_OUTLINE,
                0.24,
                0.65,
                (150, 150, 155),
                random.choice([(215, 45, 45), (240, 200, 45), (40, 85, 200)]),
            ),
            _PERSON: (_PERSON_OUTLINE, 0.2, 0.5, uniform(20, 110, 3), uniform(60, 240, 3)),
        }[class_id]
        placed = standing(outline, x, y, wide, tall)
        pattern = _clouds(random, 3) if class_id == _TREE else _upper_part(placed, class_id == _CAR)
        yield thing(class_id, placed, colour, second, pattern)


def _objects(random: Generator, height: int, width: int) -> Iterator[_Thing]:
    def thing(class_id: int, outline: Any, pattern: Pattern) -> _Thing:
        colour = random.uniform(60, 230, 3)
        return _Thing(class_id, ring(outline), colour, colour * random.uniform(0.4, 0.85), pattern)

    yield thing(0, [0, 0, width, 0, width, height, 0, height], _clouds(random, 40))
    for _ in range(random.integers(2, 4)):
        class_id, period = int(random.integers(1, len(_OBJECTS))), random.uniform(7, 22)
        outline = _blob(random, 40) * random.uniform(0.22, 0.36) * height
        outline += random.uniform(0.25, 0.75, 2) * (width, height)
        pattern = (_stripes, _checks, _spots, _clouds)[class_id - 1]
        yield thing(class_id, outline, pattern(random, period / (3 if pattern is _clouds else 1)))


def _many_objects(random: Generator, height: int, width: int) -> Iterator[_Thing]:
    def part(class_id: int, look: int, outline: Floats) -> _Thing:
        of_look = np.random.default_rng([class_id, look])
        colours = of_look.uniform(30, 235, (2, 3)) + random.normal(0, 12, (2, 3))
        period = of_look.uniform(6, 18) * random.uniform(0.8, 1.25)
        pattern = (_stripes, _checks, _spots)[of_look.integers(3)](random, period)
        return _Thing(class_id, outline, colours[0], colours[1], pattern)

    backdrop, colours = ring([0, 0, width, 0, width, height, 0, height]), random.uniform(50, 220, 6)
    yield _Thing(0, backdrop, colours[:3], colours[3:], _clouds(random, random.uniform(6, 40)))
    for _ in range(random.integers(1, 4)):
        class_id = int(random.integers(1, len(_MANY_OBJECTS)))
        centre = random.uniform(0.25, 0.75, 2) * (width, height)
        outline = _blob(random, 24) * random.uniform(0.22, 0.36) * height + centre
        looks = random.choice(_LOOKS_PER_CLASS, _PARTS_PER_OBJECT, replace=False)
        arcs = np.array_split(np.roll(outline, random.integers(len(outline)), 0), len(looks))
        whole, *parts = (
            part(class_id, look, np.vstack([centre, arc]))
            for look, arc in zip(looks.tolist(), arcs, strict=True)
        )
        yield replace(whole, outline=outline, parts=tuple(parts))


def _blob(random: Generator, vertices: int) -> Floats:
    """About a unit circle, starting and ending at its lowest y."""
    angles = np.linspace(0, 2 * np.pi, vertices + 2)[1:-1]
    waves = np.arange(2, 8)
    radii = 1 + np.sin(np.outer(angles, waves) + random.uniform(0, 7, 6)) @ (0.2 / waves)
    return np.column_stack([radii * np.sin(angles), -radii * np.cos(angles)])


def _tree(random: Generator) -> Floats:
    crown = _blob(random, 20) * (0.45, 0.38) + (0.5, 0.62)
    return np.vstack([[(0.55, 0), (0.55, 0.24)], crown, [(0.45, 0.24), (0.45, 0)]])


def _upper_part(outline: Floats, with_wheels: bool) -> Pattern:
    top, bottom = outline[:, 1].min(), outline[:, 1].max()

    def pattern(x: Floats, y: Floats) -> NDArray[Any]:
        down = (y - top) / (bottom - top)
        return np.asarray((down < 0.42) & (down > 0.08 * with_wheels) | with_wheels & (down > 0.85))

    return pattern


def _clouds(random: Generator, scale: float) -> Pattern:
    waves, phases = random.normal(0, 1.6 / scale, (6, 2)), random.uniform(0, 7, 6)
    return lambda x, y: np.clip(
        0.35 + sum(np.sin(a * x + b * y + p) for (a, b), p in zip(waves, phases, strict=True)) / 4,
        0,
        1,
    )


def _stripes(random: Generator, period: float) -> Pattern:
    angle = random.uniform(0, np.pi)
    return lambda x, y: (x * np.cos(angle) + y * np.sin(angle)) % period < period / 2


def _checks(random: Generator, period: float) -> Pattern:
    duty = random.uniform(0.45, 0.7) * period
    return lambda x, y: (x % period < duty) & (y % period < duty)


def _spots(random: Generator, period: float) -> Pattern:
    radius = random.uniform(0.22, 0.36)
    return lambda x, y: (
        np.hypot((x / period + y // period / 2) % 1 - 0.5, y / period % 1 - 0.5) < radius
    )


def _photograph(random: Generator, things: list[_Thing], size_hw: Size) -> NDArray[np.uint8]:
    """BGR pixels, under a light and through a lens that differ from image to image."""
    canvas = np.zeros((*size_hw, 3), np.float32)
    for thing in (part for whole in things for part in (whole, *whole.parts)):
        if brush := clip(Polygon(thing.class_id, (thing.outline,)), Region.whole(size_hw)):
            y, x = np.add(np.nonzero(brush.inside), [[brush.region.top], [brush.region.left]])
            share = thing.pattern(x + 0.5, y + 0.5)[:, None]
            canvas[y, x] = thing.colour + share * (thing.second_colour - thing.colour)
    haze = random.uniform(0, 0.6) ** 2
    lit: NDArray[Any] = (
        (canvas * (1 - haze) + 200 * haze) * random.uniform(0.6, 1.1) * random.normal(1, 0.05, 3)
    )
    lit = cv2.GaussianBlur(lit, (0, 0), random.uniform(0.5, 0.9))
    lit = lit + random.normal(0, random.uniform(1, 5), (*size_hw, 1))
    return lit[..., ::-1].clip(0, 255).astype(np.uint8)
