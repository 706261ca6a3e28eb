"""Record simulated campaigns with each model's predictions, for outlook.py and agreement.py.

python benchmarks/recordings.py DATASET OUT [--strategy NAME] [--seed 0] [--rounds 9] [--errors]

The set's splits are shuffled together. Up to 80 images, or a third, stay unseen: they stand for the
pool from which a project would hold validation images out. Up to `--pool` others are labelled.
"""

import argparse
import json
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.mistakes import look_alikes
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.study import truth_of
from cereals_common.learning.index import cells_wanted
from cereals_common.learning.tiles import Tile, TileReader
from cereals_common.scoring.indexing import predict_points
from cereals_common.settings import load_settings
from cereals_common.storage.store import FolderStore

UNSEEN = 80


def split(path, strategy, seed, pool):
    """The settings, the set with only the pool to train on, its unseen images, and its own size."""
    settings = load_settings(Path())
    selection = settings.selection.model_copy(update={"strategy": strategy})
    settings = settings.model_copy(update={"seed": seed, "selection": selection})
    whole = open_dataset(path, settings)
    images = [*whole.train, *whole.val]
    order = np.random.default_rng(seed).permutation(len(images))
    count = min(UNSEEN, len(images) // 3)
    parts = order[:count], order[count:][:pool]
    unseen, train = ([images[at] for at in sorted(part)] for part in parts)
    return settings, replace(whole, train=train, val=unseen[:1]), unseen, len(whole.train)


def record(given):
    settings, dataset, unseen, size = split(given.dataset, given.strategy, given.seed, given.pool)
    name = f"{given.dataset.name}-{given.strategy}-{given.seed}" + "-errors" * given.errors
    folder, cache = given.out / name, feature_cache(settings)
    folder.mkdir(parents=True, exist_ok=True)
    store = FolderStore(given.out / "store")
    index = Oracle(replace(dataset, train=unseen), cache, store).index(settings)
    own = [index.cells([image.id])[: cells_wanted(image.size_hw, size)] for image in unseen]
    cells = type(own[0]).join(own)
    truths = {str(image.id): truth_of(dataset, image) for image in unseen}
    alike = look_alikes((dataset.load(image), truths[str(image.id)]) for image in unseen)
    np.savez_compressed(
        folder / "truth.npz", points=cells.points, edge=cells.edge, alike=alike, **truths
    )

    class Recorder(Oracle):
        def train(self, settings, patches, round_number, *rest):
            trained = super().train(settings, patches, round_number, *rest)
            model, reader = trained.model, TileReader(trained.model, dataset.load, cache)
            with torch.no_grad():
                masks = {
                    str(i.id): model.label(
                        reader.features(Tile(i, Region.whole(i.size_hw))), i.size_hw
                    )[0].cpu()
                    for i in unseen
                }
            at_cells = predict_points(model, index, cells.points).argmax(1).astype(np.uint8)
            np.savez_compressed(folder / f"{round_number - 1}.npz", cells=at_cells, **masks)
            return trained

    played = []
    described = {**vars(given), "classes": len(dataset.classes), "size": size}
    run = rounds(Recorder(dataset, cache, store), RunConfig(settings, errors=given.errors))
    for result in islice(run, given.rounds):
        played.append(result.model_dump(mode="json"))
        (folder / "run.json").write_text(json.dumps(described | {"played": played}, default=str))
        print(
            name,
            result.number,
            result.effort.all_clicks,
            f"{time.process_time():.0f} s",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--strategy", default="questions")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--pool", type=int, default=120)
    parser.add_argument("--errors", action="store_true")
    record(parser.parse_args())


if __name__ == "__main__":
    main()
