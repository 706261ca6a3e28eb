"""CVAT for images 1.1."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from cereals_common.data.formats import drawings
from cereals_common.data.formats.drawings import (
    ImageEntry,
    ImageShapes,
    LabelFiles,
    ReadContext,
    Size,
)
from cereals_common.data.formats.files import opening_with, read_bytes, reading
from cereals_common.data.formats.legend import IGNORE, name_of
from cereals_common.errors import BadInputError
from cereals_common.geometry.raster import clip, to_runs
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape

FILE = "annotations.xml"
MAX_DEPTH = 32
_OUTLINES = ("polygon", "mask", "ellipse")
_NO_AREAS = ("tag", "points", "polyline", "skeleton", "attribute")
_CORNER = re.compile(r"[xy][tb][lr]\d")  # of a cuboid


def select(files: Sequence[Path]) -> list[Path]:
    return opening_with(files, ".xml", rb"<annotations[\s>]|<!DOCTYPE annotations")


def read(files: Sequence[Path]) -> LabelFiles:
    found, classes, kinds = [], dict[str, None](), set()
    for file in files:
        with reading(file):
            root = _parse(file)
        classes |= {name.text: None for name in root.iterfind("meta//label/name") if name.text}
        for image in root.iterfind("image"):
            kinds |= {shape.tag for shape in image}
            name = f"{file.parent}/{image.get('subset', '')}/{image.get('name')}"
            found.append(ImageEntry(file, name, partial(_shapes, image)))
    if "box" in kinds and kinds.isdisjoint(_OUTLINES):
        raise drawings.boxes_only(files[0])
    return LabelFiles(found, [*classes])


def write(folder: Path, labelled: Iterable[ImageShapes], names: Sequence[str]) -> None:
    """Write `annotations.xml`. A polygon with holes, which CVAT lacks, becomes a mask."""
    labels = Element("labels")
    for name in [*names, IGNORE]:
        label = SubElement(labels, "label")
        SubElement(label, "name").text, SubElement(label, "type").text = name, "any"
    with (folder / FILE).open("w", encoding="utf-8") as file:
        file.write(
            '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        )
        file.write(f"<meta><task>{tostring(labels, 'unicode')}</task></meta>\n")
        for number, each in enumerate(labelled):
            height, width = map(str, each.size_hw)
            image = Element("image", id=str(number), name=each.image, width=width, height=height)
            for layer, shape in enumerate(each.shapes):
                common = {
                    "label": name_of(shape.class_id, names),
                    "occluded": "0",
                    "z_order": str(layer),
                }
                if isinstance(shape, Polygon) and len(shape.rings) == 1:
                    points = ";".join(f"{x},{y}" for x, y in shape.rings[0].tolist())
                    SubElement(image, "polygon", common, points=points)
                elif brush := clip(shape, Region.whole(each.size_hw)):
                    SubElement(image, "mask", common | _mask_attributes(brush))
            file.write(f"{tostring(image, 'unicode')}\n")
        file.write("</annotations>\n")


def _mask_attributes(brush: Brush) -> dict[str, str]:
    height, width = brush.region.size_hw
    box = {"left": brush.region.left, "top": brush.region.top, "width": width, "height": height}
    return {"rle": str(to_runs(brush.inside))[1:-1]} | {key: str(n) for key, n in box.items()}


def _parse(file: Path) -> Element:
    depth = 0
    try:
        events = iterparse(io.BytesIO(read_bytes(file)), ("start", "end"), forbid_dtd=True)
        for event, element in events:
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise BadInputError(f"it is nested deeper than the limit of {MAX_DEPTH}")
            if element.tag == "track":
                raise BadInputError('it is "CVAT for video"; export as "CVAT for images 1.1"')
    except DefusedXmlException:
        raise BadInputError("it declares a DTD or XML entities, which CVAT never writes") from None
    root: Element = events.root
    return root


def _shapes(image: Element, size_hw: Size, context: ReadContext) -> list[Shape]:
    """CVAT does not keep the order of drawing within a layer, so there the smaller lie on top."""
    drawings.check_size((image.get("height"), image.get("width")), size_hw)
    boxes, layers = [], defaultdict(list)
    for element in image:
        if element.tag in _NO_AREAS:
            context.skipped[element.tag] += 1
        elif element.tag not in (*_OUTLINES, "box"):
            corners = [float(n) for key, n in element.items() if _CORNER.fullmatch(key)]
            boxes.append(drawings.unreadable(element.tag, corners, size_hw, context))
        else:
            if not (name := element.get("label")):
                context.skipped["shape with no label"] += 1
            shape = _shape(element, context.legend.class_id(name or IGNORE), size_hw)
            layers[int(element.get("z_order", 0))].append(shape)
    return [*boxes, *(s for z in sorted(layers) for s in drawings.largest_first(layers[z]))]


def _shape(element: Element, class_id: int, size_hw: Size) -> Shape:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    if element.tag == "polygon":
        points = element.attrib["points"].strip("; ").replace(";", ",").split(",")
        return Polygon(class_id, (drawings.ring(points),))
    if element.tag == "box":
        return drawings.rectangle(class_id, numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if element.tag == "ellipse":
        return drawings.ellipse(class_id, numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    top, left, height, width = map(int, numbers("top", "left", "height", "width"))
    if height * width > 4 * size_hw[0] * size_hw[1]:
        raise BadInputError(f"a mask of {width}×{height} is larger than its image")
    inside = drawings.pixels_of([*map(int, element.attrib["rle"].split(","))], (height, width))
    return Brush(class_id, Region(top, left, top + height, left + width), inside)
