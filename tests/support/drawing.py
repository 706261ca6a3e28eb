"""Shorthand for shapes and label files, and strategies that generate them."""

import io
import json

import cv2
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from cereals_common.data.formats.catalogue import read_labels
from cereals_common.data.formats.classes import ClassEntry
from cereals_common.data.formats.drawings import ReadContext
from cereals_common.data.formats.files import list_files, reading, unpacked
from cereals_common.data.formats.legend import Legend
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon
from cereals_common.geometry.tracing import brushes
from cereals_common.settings.data import LabelSettings

DUBAI_COLOURS = {"3C1098": "building", "8429F6": "land", "6EC1E4": "road", "FEDD3A": "vegetation"}
DUBAI_COLOURS |= {"E2A929": "water", "9B9B9B": None, "000000": None}

label_arrays = arrays(
    np.uint8,
    array_shapes(min_dims=2, max_dims=2, max_side=12),
    elements=st.sampled_from([0, 1, 2, 255]),
    fill=st.nothing(),
)
_quarters = st.integers(-12, 60).map(lambda n: n / 4)
rings = st.lists(st.tuples(_quarters, _quarters), min_size=3, max_size=7)


def polygon(class_id, *rings):
    return Polygon(class_id, tuple(np.array(ring, float) for ring in rings))


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def context(names="abc", **settings):
    entries = [name if isinstance(name, ClassEntry) else ClassEntry(name) for name in names]
    return ReadContext(Legend(entries, LabelSettings(**settings)))


def encoded(pixels, kind="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels))
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def save(path, content):
    """Write bytes, text, an image, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray | Image.Image):
        content = encoded(content, "JPEG" if path.suffix == ".jpg" else "PNG")
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.write_bytes(content)
    return path


def labels_in(path, size_hw, known=None):
    """The recognised format, and each drawing's pixels, or None where nothing is drawn."""
    known, found = known or context(), []
    with unpacked(path) as root:
        name, read = read_labels(path, list_files(root))
        for drawing in read.drawings:
            with reading(drawing.file):
                shapes = drawing.shapes(size_hw, known)
            found.append(rasterise(shapes, Region.whole(size_hw)) if shapes else None)
    return name, found


def coco_document(annotations, size_hw=(8, 8), names="abc", files=("x.png",)):
    """Annotations are (category from 1, segmentation) on the first image."""
    height, width = size_hw
    return {
        "images": [
            {"id": n, "file_name": name, "height": height, "width": width}
            for n, name in enumerate(files)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
        "annotations": [
            {
                "id": n,
                "image_id": 0,
                "category_id": category,
                "segmentation": outline,
                "bbox": [0, 0, 2, 2],
            }
            for n, (category, outline) in enumerate(annotations)
        ],
    }


def cvat_document(*frames, size_hw=(8, 8)):
    """Each frame is the XML of its shapes, on images called 0.png, 1.png and so on."""
    images = "".join(
        f'<image name="{n}.png" height="{size_hw[0]}" width="{size_hw[1]}">{shapes}</image>'
        for n, shapes in enumerate(frames)
    )
    return f"<annotations><version>1.1</version>{images}</annotations>"


def flat(ring):
    return np.ravel(ring).tolist()


def trace(labels, top=0, left=0):
    """One polygon for each connected piece, along pixel edges: its outline, then its holes."""
    return [piece for brush in brushes(labels, top, left) for piece in _outlines(brush)]


def _outlines(brush):
    # OpenCV walks pixel centres. At twice the size, each of those rounds to a true pixel corner.
    doubled = brush.inside.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    pieces = {}
    for index, (contour, parent) in enumerate(zip(contours, hierarchy[0, :, 3], strict=True)):
        ring = (contour[:, 0].astype(np.float64) + 1) // 2
        ring = ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)]
        pieces.setdefault(index if parent < 0 else int(parent), []).append(ring)
    return [
        Polygon(brush.class_id, tuple(own)).shifted(brush.region.top, brush.region.left)
        for own in pieces.values()
    ]
