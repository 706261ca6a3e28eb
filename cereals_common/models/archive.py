"""Tensors with a description, as safetensors bytes: the form of model files and checkpoints."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.storage.release import check_readable

_FORMAT = 1


def snapshot(tensors: Mapping[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
    """Copy tensors into the form that safetensors saves: on the CPU, contiguous and unshared."""
    return {
        prefix + name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def pack(
    kind: str, tensors: dict[str, Tensor], description: Any, oldest_reader: str = "0.1.0"
) -> bytes:
    """Serialise a `snapshot` and a JSON description; equal inputs give equal bytes."""
    header = {"format": _FORMAT, "oldest_reader": oldest_reader, kind: description}
    return safetensors.torch.save(tensors, {"cereals": json.dumps(header)})


def unpack(kind: str, data: bytes, name: str) -> tuple[dict[str, Tensor], Any]:
    """Read back the tensors and description from `pack`'s bytes, which errors call `name`."""
    try:
        tensors = safetensors.torch.load(data)
        # safetensors gives metadata only for a path. It is in JSON after an 8-byte length.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        header = json.loads(metadata["cereals"])
        check_readable(name, str(header["oldest_reader"]))
        if header["format"] != _FORMAT:
            raise BadInputError(f"{name} has format {header['format']!r}, not {_FORMAT}")
        return tensors, header[kind]
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{name} is damaged, or is not a CEREALS {kind}") from error
