"""Whether the labels serve another network: a U-Net trained on a dense export, and on the truth.

cereals demo DATASET --project P --rounds N     # with `selection: {strategy: questions}` in P
cereals inpaint --project P
cereals export OUT --format dataset --inpainted --project P
python benchmarks/other_network.py DATASET OUT [--steps 500] [--seeds 1] [--json]

Both sides get the same network, crops and steps: segmentation-models-pytorch's U-Net on an ImageNet
ResNet-18. Both are measured once, at the end, on the set's own validation images and labels.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional

from cereals_common.data.dataset import open_dataset
from cereals_common.inpainting.study import truth_of
from cereals_common.learning.evaluation import confusion, summarise
from cereals_common.models.devices import autocast, best_device
from cereals_common.models.segmenter import Normalise, scaled
from cereals_common.records import NO_LABEL
from cereals_common.settings import Settings

CROP, BATCH, LEARNING_RATE = 128, 8, 1e-3
SIDES = ("exported", "true")


def pairs(dataset, images):
    """Each image's pixels (3, H, W) and labels (H, W)."""
    return [
        (torch.tensor(dataset.load(image)).movedim(-1, 0), torch.tensor(truth_of(dataset, image)))
        for image in sorted(images, key=lambda image: Path(image.uri).stem)
    ]


def crops(examples, random):
    """A batch of random crops, each mirrored at random."""
    batch = []
    for index in random.integers(len(examples), size=BATCH):
        pixels, labels = examples[index]
        top, left = (random.integers(side - CROP + 1) for side in labels.shape)
        both = torch.cat([pixels, labels[None]])[:, top : top + CROP, left : left + CROP]
        batch.append(both.flip(2) if random.random() < 0.5 else both)
    return torch.stack(batch)[:, :3], torch.stack(batch)[:, 3].long()


def miou(examples, validation, classes, steps, seed):
    """Train the U-Net, and return its mIoU on `validation`."""
    torch.manual_seed(seed)
    device, random = best_device(), np.random.default_rng(seed)
    network = smp.Unet(
        "tu-resnet18.a1_in1k",
        encoder_weights=True,
        decoder_channels=(128, 64, 32, 16, 16),
        classes=classes,
    )
    network, normalise = (
        network.to(device, memory_format=torch.channels_last),
        Normalise().to(device),
    )

    def logits(pixels):
        with autocast(device):
            found = network(normalise(pixels.to(device), scaled(pixels.shape[2:], 1, 32)))
        return functional.interpolate(found.float(), pixels.shape[2:], mode="bilinear")

    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    for _ in range(steps):
        pixels, labels = crops(examples, random)
        optimiser.zero_grad()
        functional.cross_entropy(
            logits(pixels), labels.to(device), ignore_index=NO_LABEL
        ).backward()
        optimiser.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        found = [(labels, logits(pixels[None])[0].argmax(0).cpu()) for pixels, labels in validation]
    return summarise(sum(confusion(*pair, classes) for pair in found)).miou


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("export", type=Path)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    truth = open_dataset(given.dataset, Settings())
    validation, figures = pairs(truth, truth.val), {}
    for name in given.sides:
        dataset = truth if name == "true" else open_dataset(given.export, Settings())
        assert [*truth.classes] == [*dataset.classes], "the export is not of this set"
        examples = pairs(dataset, dataset.train)
        figures[f"images_{name}"] = len(examples)
        figures[f"miou_{name}"] = [
            miou(examples, validation, len(truth.classes), given.steps, seed)
            for seed in range(given.seeds)
        ]
    print(
        json.dumps(figures) if given.json else "\n".join(f"{k:18}{v}" for k, v in figures.items())
    )


if __name__ == "__main__":
    main()
