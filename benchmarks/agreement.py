"""Whether inpainting meets a requested agreement, on the labels that recorded campaigns bought.

python benchmarks/agreement.py RECORDED... [--rounds 3 6] [--campaigns 100] [--json]

Each RECORDED is a folder that recordings.py wrote. After each of those rounds an inpainter is
fitted and fills the pool, and the labels that each request keeps are compared with the set's own.
After regions that is one run. After questions the inpainter is calibrated on validation answers,
which each of the campaigns draws afresh, once faultless and once with errors.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from recordings import split
from replay import Recording

from cereals.cli.terminal import print_table
from cereals_common.experiments.oracle import feature_cache
from cereals_common.inpainting.calibration import Calibration, choose_threshold
from cereals_common.inpainting.fitting import fit_inpainter
from cereals_common.inpainting.light import LightInpainter, fit_segmenter
from cereals_common.inpainting.study import truth_of
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.quality.points import majorities
from cereals_common.records import Answer, Patch
from cereals_common.settings.inpainting import InpaintingSettings

REQUESTS = (0.8, 0.85, 0.9, 0.95, 0.98)


def inpaint(recording, rounds):
    """The pool's counts of labels and of right ones, and a calibration or the unseen images."""
    about = recording.about
    settings, dataset, unseen, _ = split(
        Path(about["dataset"]), about["strategy"], about["seed"], about["pool"]
    )
    images, cache = {image.id: image for image in dataset.train}, feature_cache(settings)
    truths = {image.id: truth_of(dataset, image) for image in dataset.train}
    played = recording.played[:rounds]
    picks = sorted((pick.image_id, pick.region) for each in played for pick in each.picks)
    patches = [Patch.of(images[i], region, truths[i][region.slices]) for i, region in picks]
    answers = [Answer(images[i], *rest) for each in played for i, *rest in each.answers]
    parts = settings.model, settings.training, dataset.classes, patches, (), dataset.train
    job = TrainingJob(*parts, about["seed"], answers)
    if answers:  # what `fit_inpainter` fits when it is given validation labels
        dropout = settings.model.model_copy(update={"dropout": settings.inpainting.dropout})
        job = TrainingJob(**vars(job) | {"model": dropout})
        model = LightInpainter(fit_segmenter(job, dataset.load, cache, Hooks()))
        hidden = {str(i.id): model.inpaint(i, [], dataset.load, cache) for i in unseen}
    else:
        bare = round(1 - len({patch.image for patch in patches}) / len(images), 1)
        model, hidden = fit_inpainter(job, settings.inpainting, dataset.load, cache, None, bare)
    counts = judged = 0
    for image in dataset.train:
        hints = [patch for patch in patches if patch.image == image]
        found = model.inpaint(image, hints, dataset.load, cache)
        counts += found.counts(len(dataset.classes))
        judged += found.agreement_counts(truths[image.id])
    return counts, judged, hidden


def on_points(recording, rounds, inpainted, rng, errors):
    """A calibration from the validation answers that a project has after so many rounds."""
    names = recording.hold_out(rng, replace=False)
    answers, _ = [*recording.ask(names, rng, errors)][rounds - 1]
    points, rows = majorities(answers), []
    for each in points:
        found, at = inpainted[names[each.image.id]], (each.y, each.x)
        rows.append((each.image.id, found.levels[at], found.labels[at], each.class_id))
    return Calibration.of(rows, [each.weight for each in points])


def judge(counts, judged, calibrations):
    """Yield, for each request, how often it was met and how much was kept."""
    kept, right = judged.cumsum(1)
    for request in REQUESTS:
        wanted = InpaintingSettings(agreement=request)
        chosen = [choose_threshold(counts, each, wanted) for each in calibrations]
        true = [right[c.level] / kept[c.level] for c in chosen if c.kept and kept[c.level]]
        yield {
            "request": request,
            "runs": len(chosen),
            "kept_any": len(true),
            "met": int(sum(each >= request for each in true)),
            "true": float(np.mean(true)) if true else None,
            "coverage": float(np.mean([each.coverage for each in chosen])),
            "best_coverage": float(kept[right >= request * kept].max(initial=0) / kept[-1]),
        }


def measure(recording, rounds, inpainted, campaigns):
    """Yield the rows of one recorded campaign after so many rounds."""
    counts, judged, hidden = inpainted
    for errors in (False, True) if recording.asks else (False,):
        rng, calibrations = np.random.default_rng(0), [hidden]
        if recording.asks:
            calibrations = [
                on_points(recording, rounds, hidden, rng, errors) for _ in range(campaigns)
            ]
        clicks = int(recording.played[rounds - 1].effort.all_clicks)
        head = {"recorded": recording.folder.name, "clicks": clicks, "errors": errors}
        yield from (head | row for row in judge(counts, judged, calibrations))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorded", type=Path, nargs="+")
    parser.add_argument("--rounds", type=int, nargs="+", default=[3, 6])
    parser.add_argument("--campaigns", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    given, rows = parser.parse_args(), []
    for recording in map(Recording, given.recorded):
        for rounds in given.rounds:
            rows += measure(recording, rounds, inpaint(recording, rounds), given.campaigns)
    met, kept_any = (sum(row[name] for row in rows) for name in ("met", "kept_any"))
    if given.json:
        print(json.dumps({"met": met, "kept_any": kept_any, "runs": rows}))
        return
    shown = ([f"{x:.1%}" if isinstance(x, float) else x for x in row.values()] for row in rows)
    print_table([*rows[0]], shown)
    print(f"Met {met} of the {kept_any} requests for which any label was kept.")


if __name__ == "__main__":
    main()
