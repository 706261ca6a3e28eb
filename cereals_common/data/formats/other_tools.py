"""Exports that are recognised but not read, and what to export from their tools instead."""

import re
from collections.abc import Sequence
from pathlib import Path

from cereals_common.data.formats.files import opening_with

V7 = rb'darwin-public|darwin\.v7labs|"slot_names"|"workview_url"|"item"\s*:\s*\{'
_JSON = (".json", ".ndjson", ".jsonl", ".manifest", ".geojson")
_EXPORTS = (
    (
        "VGG Image Annotator (VIA)",
        (".json", ".csv"),
        rb'region_shape_attributes|"shape_attributes"|"_via_|"via_data_format|"vid_list"',
        'choose "Export Annotations (COCO format)" there',
    ),
    (
        "Supervisely",
        _JSON,
        rb'"classTitle"|"geometryType"',
        'export with its app "Export to COCO", or import the masks_machine of "Export as masks"',
    ),
    ("V7 Darwin", _JSON, V7, 'export as "COCO" or "CVAT" there'),
    (
        "Labelbox",
        _JSON,
        rb'"data_row"|"DataRow ID"|"Labeled Data"|labelbox\.com',
        "its masks are links: download them as masks/CLASS/IMAGE.png, or convert it to COCO",
    ),
    (
        "SageMaker Ground Truth",
        _JSON,
        rb'"source-ref"',
        "name each mask after its source-ref in that manifest, and give the colours of its "
        "internal-color-map under labels.colours",
    ),
    ("GeoJSON", _JSON, rb'"FeatureCollection"', "rasterise it to masks, as gdal_rasterize does"),
    ("Pascal VOC boxes", ".xml", rb"<bndbox>", "boxes are no outlines; export polygons or masks"),
)
_STUDIO_BRUSH = re.compile(r"task-\d+-annotation-\d+-by-.*\.(png|npy)")


def advice(files: Sequence[Path]) -> str | None:
    """Name the tool whose unreadable export is among some files, and say what to do instead."""
    for tool, suffixes, opening, instead in _EXPORTS:
        if found := opening_with(files, suffixes, opening):
            return f"{found[0].name} is an export of {tool}, which is not read; {instead}"
    if brush := next((file for file in files if _STUDIO_BRUSH.fullmatch(file.name)), None):
        return (
            f"{brush.name} is from Label Studio's brush export, whose names do not say which image "
            'they are for; export as "JSON" there'
        )
    return None
