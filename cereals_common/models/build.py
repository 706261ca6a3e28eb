"""From settings to a segmenter."""

from collections.abc import Callable, Sequence

import torch

from cereals_common.models.custom import CustomSegmenter
from cereals_common.models.deeplab import DeepLab
from cereals_common.models.devices import seeded
from cereals_common.models.fcn8s import Fcn8s
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter
from cereals_common.settings.model import ModelSettings

_ARCHITECTURES: dict[str, Callable[[ModelSettings, Sequence[str], bool], Segmenter]] = {
    "frozen": PretrainedSegmenter,
    "fine-tuned": PretrainedSegmenter,
    "fcn8s": Fcn8s,
    "deeplabv3+": DeepLab,
    "mobilenetv2": DeepLab,
    "custom": CustomSegmenter,
}


def build_model(
    settings: ModelSettings, classes: Sequence[str], seed: int = 0, blank: bool = False
) -> Segmenter:
    """Build an untrained model on the CPU, in eval mode; `blank` skips pretrained weights."""
    with seeded(seed, torch.device("cpu")):
        return _ARCHITECTURES[settings.architecture](settings, classes, blank).eval()
