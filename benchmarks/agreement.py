"""Whether inpainting meets a requested agreement, on the labels that simulated campaigns bought.

cereals simulate DATASET --strategy NAME --seeds 3 --out OUT
python benchmarks/agreement.py DATASET OUT [--rounds 3 6] [--json]

For each run in OUT, and each of those rounds, it fits an inpainter on the labels so far and
inpaints the pool. The labels that each request keeps are then compared with the set's own.
"""

import argparse
import json
import sys
from pathlib import Path

from cereals.cli.terminal import print_table
from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.oracle import feature_cache
from cereals_common.experiments.results import read_results
from cereals_common.inpainting.calibration import choose_threshold
from cereals_common.inpainting.fitting import fit_inpainter
from cereals_common.inpainting.study import truth_of
from cereals_common.learning.job import TrainingJob
from cereals_common.records import Answer, Patch
from cereals_common.settings import load_settings
from cereals_common.settings.inpainting import InpaintingSettings

REQUESTS = (0.85, 0.9, 0.95, 0.98)


def measure(dataset, settings, rounds, seed):
    """Yield, for each request, what was promised and what is true."""
    images, cache = {image.id: image for image in dataset.train}, feature_cache(settings)
    truths = {image.id: truth_of(dataset, image) for image in dataset.train}
    picks = sorted(
        (pick for played in rounds for pick in played.picks), key=lambda p: (p.image_id, p.region)
    )
    patches = [
        Patch.of(images[pick.image_id], pick.region, truths[pick.image_id][pick.region.slices])
        for pick in picks
    ]
    answers = [Answer(images[i], *rest) for played in rounds for i, *rest in played.answers]
    sample = dataset.train[: settings.training.pool_images]
    job = TrainingJob(
        settings.model,
        settings.training,
        dataset.classes,
        patches,
        (),
        sample,
        seed,
        answers=answers,
    )
    unlabelled = round(1 - len({each.image for each in (*patches, *answers)}) / len(images), 1)
    model, calibration = fit_inpainter(
        job, settings.inpainting, dataset.load, cache, unlabelled_share=unlabelled
    )
    counts = judged = 0
    for image in dataset.train:
        hints = [patch for patch in patches if patch.image == image]
        found = model.inpaint(image, hints, dataset.load, cache, settings.inpainting.passes)
        counts += found.counts(len(dataset.classes))
        judged += found.agreement_counts(truths[image.id])
    for request in REQUESTS:
        chosen = choose_threshold(counts, calibration, InpaintingSettings(agreement=request))
        kept, right = judged[:, : chosen.level + 1].sum(1).tolist()
        reached = judged[1].cumsum() >= request * judged[0].cumsum()
        best = judged[0].cumsum()[reached].max(initial=0) / judged[0].sum()
        yield {
            "regions": len(patches),
            "answers": len(answers),
            "request": request,
            "expected": chosen.agreement,
            "true": right / kept if kept else None,
            "coverage": chosen.coverage,
            "best_coverage": float(best),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rounds", type=int, nargs="+", default=[3, 6])
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    settings = load_settings(Path())
    dataset, rows = open_dataset(given.dataset, settings), []
    for name, strategy in read_results(given.out).strategies.items():
        for run in strategy.runs:
            for count in given.rounds:
                head = {"strategy": name, "seed": run.seed}
                print(f"{name}, seed {run.seed}, round {count}", file=sys.stderr)
                rows += [
                    head | row for row in measure(dataset, settings, run.rounds[:count], run.seed)
                ]
    met = [row["true"] >= row["request"] for row in rows if row["true"] is not None]
    if given.json:
        print(json.dumps({"met": sum(met), "kept_any": len(met), "runs": rows}))
        return
    shown = ([f"{x:.1%}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    print_table([*rows[0]], shown)
    print(f"Met {sum(met)} of the {len(met)} requests for which any label was kept.")


if __name__ == "__main__":
    main()
