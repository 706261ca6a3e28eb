"""Whether the mIoU's interval holds the truth, and the forecast's range the gain that follows.

python benchmarks/outlook.py RECORDED... [--campaigns 100] [--json]

Each RECORDED is a folder that recordings.py wrote. Its models are real and stay the same; each
campaign draws its own validation images, points or regions, and annotators' errors.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from replay import Recording

from cereals.cli.terminal import print_table
from cereals_common.quality.estimates import gain_error, paired_gain
from cereals_common.quality.forecast import forecast, stopped_paying
from cereals_common.quality.progress import Evaluation, learning_curve


def campaign(recording, seed, errors):
    """The models of one campaign as its ledger would hold them, and their estimates."""
    measured = recording.validate(np.random.default_rng(seed), errors)
    history = []
    for number, (played, (new, old)) in enumerate(zip(recording.played, measured, strict=True)):
        known = Evaluation(
            interval=new.interval,
            breakdown=new.breakdown,
            clicks=int(played.effort.all_clicks),
            baseline_id=number - 1,
            gain=old and paired_gain(new, old),
            gain_error=gain_error(new, old) if old else 0,
        )
        history.append(SimpleNamespace(id=number, miou=new.miou, iou=new.iou, evaluation=known))
    return history


def judge(recording, history):
    """Yield the name and the value of each observation that one campaign gives."""
    clicks = np.array([model.evaluation.clicks for model in history])
    for model, true in zip(history, recording.true, strict=True):
        if not (known := model.evaluation).interval:
            continue
        low, high = known.interval
        yield "covered", low <= true.miou <= high
        if model is history[-1]:
            yield "covered_last", low <= true.miou <= high
            yield "margin_last", (high - low) / 2
            yield "bias_last", model.miou - true.miou
        for iou, ends in zip(true.iou, known.breakdown.iou_intervals, strict=True):
            if ends and iou is not None:
                yield "classes_covered", ends[0] <= iou <= ends[1]
        later = int(np.abs(np.log(clicks / known.clicks / 2)).argmin())
        growth = clicks[later] / known.clicks
        if 1.65 < growth < 2.4 and (
            gain := forecast(learning_curve(history[: model.id + 1]), growth)
        ):
            real = recording.true[later].miou - true.miou
            yield "forecast_held", gain.low <= real <= gain.high
            yield "forecast_width", gain.high - gain.low
            yield "forecast_error", abs(gain.likely - real)
            yield "no_change_error", abs(real)
            yield "wrongly_told_to_stop", stopped_paying(gain) and real > 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recorded", type=Path, nargs="+")
    parser.add_argument("--campaigns", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    given, seen = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for folder in given.recorded:
        recording = Recording(folder)
        about = recording.about
        for errors in [True] if about["errors"] else [False, True]:
            own = seen[Path(about["dataset"]).name, about["strategy"], errors]
            for seed in range(given.campaigns):
                history = campaign(recording, [about["seed"], seed], errors)
                for name, value in judge(recording, history):
                    own[name].append(value)
    rows = [
        dict(zip(("set", "strategy", "errors"), key, strict=True))
        | {name: float(np.mean(values)) for name, values in sorted(own.items())}
        for key, own in sorted(seen.items())
    ]
    if given.json:
        print(json.dumps(rows))
        return
    names = [*dict.fromkeys(name for row in rows for name in row)]
    cells = ([row.get(name) for name in names] for row in rows)
    print_table(
        names, ([f"{100 * x:.1f}" if isinstance(x, float) else x for x in row] for row in cells)
    )


if __name__ == "__main__":
    main()
