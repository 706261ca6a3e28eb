"""Encoders from timm, and their weights."""

import logging
from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from torch import Tensor, nn

from cereals_common.errors import BadInputError, DownloadError, UsageError
from cereals_common.models.accelerate import Accelerated
from cereals_common.models.devices import seeded
from cereals_common.models.segmenter import Normalise, scaled
from cereals_common.settings.model import ModelSettings

_WEIGHTS = "model.safetensors"

# It warns of the classifier's weights, which no encoder has.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


class Encoder(nn.Module):
    """Chosen stages of a timm model, the deepest first."""

    def __init__(self, network: Any, fixed_size: bool) -> None:
        super().__init__()
        self.network = network
        config = network.pretrained_cfg
        self.normalise = Normalise(config["mean"], config["std"])
        self.fixed_hw = tuple(config["input_size"][1:]) if fixed_size else None
        self.channels: list[int] = network.feature_info.channels()[::-1]
        self.stride: int = max(network.feature_info.reduction())
        self.fast = Accelerated()
        self.register_load_state_dict_post_hook(_forget_copies)  # type: ignore[no-untyped-call]

    def forward(self, pixels: Tensor, scale: float, frozen: bool = False) -> list[Tensor]:
        """Feature maps of RGB pixels (B, 3, H, W) resized by `scale`, the deepest first."""
        size_hw = self.fixed_hw or scaled(pixels.shape[2:], scale, self.stride)
        images = self.normalise(pixels, size_hw)
        fast = frozen and torch.is_autocast_enabled(pixels.device.type)
        maps: list[Tensor] = self.fast(self.network, images) if fast else self.network(images)
        if getattr(self.network, "output_fmt", None) == "NHWC":
            maps = [stage.permute(0, 3, 1, 2) for stage in maps]
        return maps[::-1]


def _forget_copies(encoder: Encoder, _: object) -> None:
    encoder.fast.copies.clear()


@lru_cache(maxsize=4)
def shared_encoder(name: str, weights: Path | None, detail: bool) -> Encoder:
    """A cached encoder, to be copied: of stages up to stride 4 if `detail`, or else from 8."""
    with torch.device("meta"):
        skeleton = create(name, None, features_only=True, out_indices=(-1,))
    last_by_stride = {stage["reduction"]: i for i, stage in enumerate(skeleton.feature_info.info)}
    stages = [i for stride, i in last_by_stride.items() if (stride <= 4 if detail else stride >= 8)]
    if not stages:
        raise UsageError(f"{name} has no 4-pixel stage; choose a ResNet as model.detail_encoder")
    resizable = hasattr(getattr(skeleton, "model", None), "dynamic_img_size")
    options = {"dynamic_img_size": True} if resizable else {}
    network = create(name, weights, features_only=True, out_indices=stages, **options)
    if resizable:
        network.norm = True
    fixed_size = not resizable and network.pretrained_cfg.get("fixed_input_size", False)
    return Encoder(network.to(memory_format=torch.channels_last), fixed_size).eval()


def create(name: str, weights: Path | None, **options: Any) -> Any:
    """Build a timm model with the weights in a file, or else with seeded random ones."""
    _check_name(name)
    try:
        with seeded(0, torch.device("cpu")):
            # Where timm knows of a classifier to drop, it lets any other weight be missing too.
            if weights:
                overlay = {"file": str(weights), "custom_load": False, "classifier": None}
                options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
            return timm.create_model(name, **options)
    except (RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        if weights:
            raise BadInputError(f"{weights} does not hold weights of {name}: {cause}") from error
        raise UsageError(f"timm's {name} cannot serve as an encoder: {cause}") from error


def find_weights(name: str, settings: ModelSettings) -> Path | None:
    """The file of a timm model's published weights, downloaded only if it is not here yet."""
    if not settings.pretrained:
        return None
    _check_name(name)
    if settings.weights:
        path = settings.weights.expanduser().resolve() / f"{name}.safetensors"
        if not path.is_file():
            raise UsageError(f"{path} is missing: model.weights must hold {path.name}")
        return path
    config = timm.get_pretrained_cfg(name)
    if not config or not config.hf_hub_id:
        raise UsageError(f"{name} has no published weights; set model.weights to your own")
    if isinstance(cached := try_to_load_from_cache(config.hf_hub_id, _WEIGHTS), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(config.hf_hub_id, _WEIGHTS))
    except Exception as error:  # each release of the hub's client has its own HTTP library
        raise DownloadError(
            f"cannot download the weights of {name} ({type(error).__name__}). Check the "
            f"connection, or save https://huggingface.co/{config.hf_hub_id}/resolve/main/{_WEIGHTS}"
            f" as {name}.safetensors in a folder, and set model.weights to that folder"
        ) from error


def _check_name(name: str) -> None:
    # timm would follow a name such as `hf-hub:...` to the network, and model files carry names.
    tagged = "." not in name or name in timm.list_pretrained()
    if not (timm.is_model(name) and tagged):
        raise UsageError(f"{name!r} is not a timm model; `timm.list_pretrained()` names them all")
