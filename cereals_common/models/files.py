"""Model files: safetensors that hold all the weights, the settings and the class names."""

import json
from pathlib import Path

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError

from cereals_common.errors import BadInputError, NotFoundError, UsageError
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.settings import ModelSettings

FORMAT = 1


class _Description(BaseModel):
    format: int = FORMAT
    classes: tuple[str, ...]
    settings: ModelSettings


def dump_model(model: Segmenter) -> bytes:
    """The same bytes for the same model."""
    settings = model.settings.model_copy(update={"weights": None})
    description = _Description(classes=model.classes, settings=settings)
    # Copies, since safetensors refuses tied weights.
    weights = {
        name: value.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in model.state_dict().items()
    }
    return safetensors.torch.save(weights, {"cereals": description.model_dump_json()})


def load_model(
    source: bytes | Path | str, device: torch.device | str | None = None, factory: str | None = None
) -> Segmenter:
    """A model that is ready to predict, by default on the best device.

    A file never chooses code to run: a custom model loads only if `factory` names the same
    function as the file does.
    """
    name = "the model file" if isinstance(source, bytes) else str(source)
    try:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise NotFoundError(f"cannot read {name}: {error.strerror}") from error
    try:
        weights = safetensors.torch.load(data)
        description = _describe(data, name)
    except (safetensors.SafetensorError, ValidationError, ValueError, KeyError) as error:
        raise BadInputError(f"{name} is damaged, or is not a CEREALS model") from error
    if (wanted := description.settings.factory) not in (None, factory):
        raise UsageError(
            f"{name} is a custom model that needs the code of {wanted}. If you trust that code, "
            f"set model.factory to it, or pass it to load_model as `factory`"
        )
    model = build_model(description.settings, description.classes, blank=True)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInputError(f"{name} does not fit its network: {str(error)[:300]}") from error
    return model.to(device or best_device())


def _describe(data: bytes, name: str) -> _Description:
    # safetensors gives metadata only for a path. Its header is JSON after an 8-byte length.
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    described = json.loads(header["__metadata__"]["cereals"])
    if described["format"] != FORMAT:
        raise BadInputError(
            f"{name} has format {described['format']!r}, and this release reads format {FORMAT}: "
            "upgrade CEREALS"
        )
    return _Description.model_validate(described)
