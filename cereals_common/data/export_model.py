"""Saving a project's current model as a file."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import BadInputError, CerealsError
from cereals_common.ledger import pool
from cereals_common.project import Project

_LEAST_AGREEMENT = 0.9
"""Rounding changes far fewer pixels, so below this the network itself was exported wrongly."""
_SAMPLE_SIDE = 1024


def export_model(project: Project, path: Path) -> float | None:
    """Save the model as safetensors, or as ONNX if the path ends in `.onnx`.

    ONNX is tried first on a pool image; returns the share of its pixels that get `predict`'s label.
    """
    data, agreement = project.model_bytes(), None
    if path.suffix.lower() == ".onnx":
        from cereals_common.models.files import load_model
        from cereals_common.models.onnx_export import dump_onnx, run_onnx
        from cereals_common.scoring.predict import predict

        model, pixels = load_model(data, "cpu", project.settings.model.factory), _sample(project)
        data = dump_onnx(model)
        agreement = float(np.mean(run_onnx(data, pixels) == predict(model, pixels)))
        if agreement < _LEAST_AGREEMENT:
            raise CerealsError(
                f"as ONNX, this network labels only {agreement:.0%} of an image as it should, so "
                "it was not saved; save it as .safetensors"
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return agreement


def _sample(project: Project) -> NDArray[np.uint8]:
    """Part of one of the first pool images, or a blank image if none of them can be read."""
    with project.ledger.read() as tx:
        images = pool.by_id(tx, pool.selectable_ids(tx)[:10])
    for image in images.values():
        with suppress(BadInputError):
            return np.ascontiguousarray(project.load(image)[:_SAMPLE_SIDE, :_SAMPLE_SIDE])
    return np.zeros((100, 150, 3), np.uint8)
