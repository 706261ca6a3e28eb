"""Model files, which hold all the weights, the settings and the class names."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from cereals_common.errors import BadInputError, NotFoundError, UsageError
from cereals_common.models.archive import pack, snapshot, unpack
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device
from cereals_common.models.segmenter import Segmenter
from cereals_common.settings.model import ModelSettings


class _Description(BaseModel):
    classes: tuple[str, ...]
    settings: ModelSettings
    positions_in_image: bool = False


def dump_model(model: Segmenter) -> bytes:
    """Serialise a model's weights, settings and classes; equal models give equal bytes."""
    return pack_model("model", model.state_dict(), model)


def pack_model(kind: str, weights: Mapping[str, Tensor], model: Segmenter) -> bytes:
    """Serialise weights with the description of the segmenter that they hold."""
    settings, placed = model.settings.model_copy(update={"weights": None}), model.positions_in_image
    description = _Description(classes=model.classes, settings=settings, positions_in_image=placed)
    oldest_reader = "0.2.0" if placed else "0.1.0"  # which would take each tile for an image
    return pack(kind, snapshot(weights), description.model_dump(mode="json"), oldest_reader)


def load_model(
    source: bytes | Path | str, device: torch.device | str | None = None, factory: str | None = None
) -> Segmenter:
    """Load a model from its file or bytes, ready to predict, by default on the best device.

    A file never chooses code to run: a custom model loads only if `factory` names the same
    function as the file does.
    """
    name = "the model file" if isinstance(source, bytes) else str(source)
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        weights, described = unpack("model", data, name)
        description = _Description.model_validate(described)
    except OSError as error:
        raise NotFoundError(f"cannot read {name}: {error.strerror}") from error
    except ValidationError as error:
        raise BadInputError(f"{name} has bad settings: {error.errors()[0]['msg']}") from error
    if (wanted := description.settings.factory) not in (None, factory):
        raise UsageError(
            f"{name} is a custom model that needs the code of {wanted}. If you trust that code, "
            "set model.factory to it, or pass it to load_model as `factory`"
        )
    model = build_model(description.settings, description.classes, blank=True)
    model.positions_in_image &= description.positions_in_image
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInputError(f"{name} does not fit its network: {str(error)[:300]}") from error
    return model.to(device or best_device())
