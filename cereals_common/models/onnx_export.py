"""A model as one ONNX file, which takes an image of any size and gives its class ids."""

import json
import logging
import os
import warnings
from copy import deepcopy

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cereals_common.errors import CerealsError
from cereals_common.models.segmenter import Segmenter

_OPSET = 20
_TRACED_HW = (229, 311)
"""Sides that no stride divides, so that tracing passes over no resizing."""

# The loop cuts the tiles of `tiles.cut`, one at a time so that memory stays flat, and writes each
# one's labels over the canvas. The network goes from `tile` and `box` to `ids`.
_TILING = """
<ir_version: 10, opset_import: ["": OPSET]>
segment (uint8[height, width, 3] image) => (uint8[height, width] labels)
<int64[1] one = {1}, int64[1] side = {SIDE}, int64[2] axes = {0, 1}>
{
    size = Shape <end = 2> (image)
    last = Sub (size, one)
    cuts = Div (last, side)
    grid = Add (cuts, one)
    tile_last = Div (last, grid)
    tile_size = Add (tile_last, one)
    columns = Gather (grid, one)
    count = ReduceProd <keepdims = 0> (grid)
    blank = ConstantOfShape <value = uint8[1] {0}> (size)
    labels = Loop (count, "", blank) <body = each_tile (int64 index, bool go, uint8[?, ?] before)
        => (bool again, uint8[?, ?] after)
    {
        row = Div (index, columns)
        column = Mod (index, columns)
        place = Concat <axis = 0> (row, column)
        stretched = Mul (place, size)
        start = Div (stretched, grid)
        end = Add (start, tile_size)
        corners = Concat <axis = 0> (start, end)
        sides = Concat <axis = 0> (size, size)
        real_corners = Cast <to = 1> (corners)
        real_sides = Cast <to = 1> (sides)
        box = Div (real_corners, real_sides)
        tile = Slice (image, start, end, axes)

        beyond = Sub (size, end)
        margins = Concat <axis = 0> (start, beyond)
        ones = ConstantOfShape <value = uint8[1] {1}> (tile_size)
        marked = Pad (ones, margins)
        inside = Cast <to = 9> (marked)
        placed = Pad (ids, margins)
        after = Where (inside, placed, before)
        again = Identity (go)
    }>
}
"""


def dump_onnx(model: Segmenter) -> bytes:
    """Serialise a model as ONNX, in float32, with its class names as JSON under `classes`.

    The input is uint8 RGB (height, width, 3), and the output uint8 class ids (height, width).
    """
    network = onnx.compose.add_prefix(_trace(model), "network/")
    text = _TILING.replace("OPSET", str(_OPSET)).replace("SIDE", str(model.tile_side))
    whole = onnx.parser.parse_model(text)
    body = whole.graph.node[-1].attribute[0].g
    steps, split = [*body.node], [node.op_type for node in body.node].index("Slice") + 1
    inputs = zip(("tile", "box"), network.graph.input, strict=False)
    feeds = [onnx.helper.make_node("Identity", [name], [given.name]) for name, given in inputs]
    fetch = onnx.helper.make_node("Identity", [network.graph.output[0].name], ["ids"])
    del body.node[:]
    body.node.extend([*steps[:split], *feeds, *network.graph.node, fetch, *steps[split:]])
    body.initializer.extend(network.graph.initializer)
    for node in body.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    whole.producer_name = "CEREALS"
    onnx.helper.set_model_props(whole, {"classes": json.dumps(model.classes)})
    data: bytes = whole.SerializeToString()
    return data


def run_onnx(data: bytes, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The class ids that onnxruntime gives for one image, from `dump_onnx`'s bytes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it would report to its makers
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    labels: NDArray[np.uint8] = session.run(None, {"image": pixels})[0]
    return labels


class _TileLabeller(nn.Module):
    """Turns one tile (h, w, 3), with its box in the image, into class ids (h, w)."""

    def __init__(self, model: Segmenter) -> None:
        super().__init__()
        self.model = model

    def forward(self, tile: Tensor, box: Tensor) -> Tensor:
        features = self.model.encode_tile(tile.permute(2, 0, 1)[None].float())
        features = self.model.place(features, box[None])
        return self.model.label(features, (tile.shape[0], tile.shape[1]))[0]


def _trace(model: Segmenter) -> onnx.ModelProto:
    """The graph for one tile of any size."""
    labeller = _TileLabeller(deepcopy(model).cpu()).eval().requires_grad_(False)
    example, any_size = torch.zeros(*_TRACED_HW, 3, dtype=torch.uint8), torch.export.Dim.DYNAMIC
    for talkative in ("torch.onnx", "onnxscript"):
        logging.getLogger(talkative).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                labeller,
                (example, torch.tensor([0.0, 0, 1, 1])),
                dynamic_shapes=({0: any_size, 1: any_size}, None),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise CerealsError(
            f"torch cannot turn this network into ONNX ({cause}); save it as .safetensors"
        ) from error
    assert program
    return program.model_proto
