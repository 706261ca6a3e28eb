"""One sitting at `cereals label`, from a folder without labels to 95% of full supervision's mIoU.

Chromium shows the real page, and a script presses the true class's key at a steady pace. The
project sees only the set's training images, and starts with nothing cached. Its models are measured
on the validation images by another process, unless --timing-only leaves the cores to the sitting.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table, say
from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.learning.evaluation import evaluate
from cereals_common.learning.tiles import TileReader
from cereals_common.ledger import labels, models
from cereals_common.models.files import load_model
from cereals_common.project import Project
from cereals_common.records import NO_LABEL
from cereals_common.settings import Settings, load_settings
from cereals_common.storage.store import FolderStore
from tests.support.commands import CEREALS
from tests.support.servers import program

LEVEL, MEASURE_EVERY = 0.95, 50
# `waits` are from each key to the end of the frame that shows the next picture, in milliseconds.
STOPWATCH = """
window.waits = [];
let pressed;
window.nextPoint = async () => {
  const { dataset } = document.querySelector("#stage");
  while (pressed || !dataset.point) await new Promise((resolve) => setTimeout(resolve, 10));
  return dataset.point;
};
addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
new MutationObserver(([{ target }]) => {
  if (!target.dataset.point || !pressed) return;
  const since = pressed;
  pressed = null;
  requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - since)));
}).observe(document.querySelector("#stage"), { attributeFilter: ["data-point"] });
"""


@cache
def dataset_at(path):
    return open_dataset(path, Settings())


@cache
def oracle_at(path, scratch):
    cache = feature_cache(load_settings(scratch))
    return Oracle(dataset_at(path), cache, FolderStore(scratch / "results"))


def full_miou(*where):
    return oracle_at(*where).full(Settings()).miou


def miou_of(model_bytes, *where):
    oracle, model = oracle_at(*where), load_model(model_bytes)
    reader = TileReader(model, oracle.dataset.load, oracle.cache)
    return evaluate(reader, oracle.validation, model, None, len(model.classes)).miou


class Sitting:
    """Answers the page, and notes when each answer reaches a model and how good the models are."""

    def __init__(self, page, project, path, judge):
        self.page, self.project, self.path, self.judge = page, project, path, judge
        self.images = {image.sha256: image for image in dataset_at(path).train}
        self.keys = [key.lower() for key in page.locator("#classes kbd").all_inner_texts()]
        self.answers, self.pressed, self.lags = 0, {}, []
        self.model_id, self.trained_on = None, set()
        self.curve, self.measuring, self.measured_at = [], None, 0

    def answer(self, pace):
        """Wait for a question, take `pace` seconds over it, and press its key."""
        sha256, y, x = self.page.evaluate("nextPoint()").split()
        due = time.monotonic() + pace
        y, x = int(y), int(x)
        point = Region(y, x, y + 1, x + 1)
        class_id = rasterise(dataset_at(self.path).answer(self.images[sha256], point), point)
        self.follow_model()
        time.sleep(max(due - time.monotonic(), 0))
        self.page.keyboard.press(" " if class_id == NO_LABEL else self.keys[class_id.item()])
        self.pressed[sha256, y, x] = time.monotonic()
        self.answers += 1

    def follow_model(self):
        with self.project.ledger.read() as tx:
            model = models.current(tx)
            if model and model.id != self.model_id:
                new = set(models.order_of(tx, model.id).annotation_ids) - self.trained_on
                points = [(a.image.sha256, a.y, a.x) for a in labels.answers(tx, sorted(new))]
                self.lags += [time.monotonic() - self.pressed[point] for point in points]
                self.model_id, self.trained_on = model.id, self.trained_on | new
                due = self.answers >= self.measured_at + MEASURE_EVERY
                if self.judge and due and not self.measuring:
                    job = self.judge(miou_of, self.project.model_bytes())
                    self.measuring = job, self.answers, time.monotonic()
                    self.measured_at = self.answers
        if self.measuring and self.measuring[0].done():
            job, *when = self.measuring
            self.curve.append((*when, job.result()))
            self.measuring = None
            say(f"{when[0]:,} answers: mIoU {job.result():.1%}", stderr=True)


def sit(path, folder, options, full, judge):
    (folder / "images").mkdir(parents=True)
    for image in dataset_at(path).train:
        shutil.copy(image.uri, folder / "images" / f"{image.id}{Path(image.uri).suffix}")
    (folder / "classes.txt").write_text("\n".join(dataset_at(path).classes))
    line = "label images --classes classes.txt --project project --no-browser"
    own = {
        "CEREALS_LABELLER__PORT": "0",
        "CEREALS_CONSOLE__PORT": "0",
        "CEREALS_CACHE_DIR": str(folder / "cache"),
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        started = time.monotonic()
        command = subprocess.Popen(
            [*CEREALS, *line.split()],
            cwd=folder,
            env=os.environ | own,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            page.goto(
                next(m[0] for said in command.stdout if (m := re.search(r"http\S+/#\S+", said)))
            )
            page.get_by_label("Your name").fill("script")
            page.keyboard.press("Enter")
            page.wait_for_selector("#stage[data-point]", timeout=600_000)
            first = time.monotonic() - started
            page.evaluate(STOPWATCH)
            sitting, reached = Sitting(page, Project.open(folder / "project"), path, judge), None
            while not reached and time.monotonic() < started + 60 * options.minutes:
                sitting.answer(options.pace)
                reached = next((row for row in sitting.curve if row[2] >= LEVEL * full), None)
            waits, seconds = page.evaluate("waits"), time.monotonic() - started
            cpu = psutil.Process(command.pid).cpu_times()
            if options.screenshot:
                page.wait_for_selector("#stage[data-point]")
                page.screenshot(path=options.screenshot, animations="disabled")
        finally:
            command.send_signal(signal.SIGINT)
            command.wait()
    return {
        "full_miou": full,
        "best_miou": max((row[2] for row in sitting.curve), default=None),
        "answers": sitting.answers,
        "answers_to_95": reached and reached[0],
        "wall_seconds_to_95": reached and reached[1] - started,
        "wall_seconds": seconds,
        "cpu_seconds": cpu.user + cpu.system,
        "first_question_seconds": first,
        "longest_wait_seconds": max(waits) / 1000,
        "waits_over_a_second": sum(wait > 1000 for wait in waits),
        **{f"key_to_picture_ms_p{p}": np.percentile(waits, p) for p in (50, 95, 99)},
        **{
            f"in_model_seconds_p{p}": np.percentile(sitting.lags, p) if sitting.lags else None
            for p in (50, 95, 100)
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="A labelled set of up to 40 classes.")
    parser.add_argument("--pace", type=float, default=2, help="Seconds an answer.")
    parser.add_argument("--minutes", type=float, default=90, help="When to give up.")
    parser.add_argument(
        "--full", type=float, help="Full supervision's mIoU, such as 0.7, if known."
    )
    parser.add_argument("--timing-only", action="store_true", help="Measure no model's mIoU.")
    parser.add_argument("--keep", type=Path, help="A new folder to leave the project in.")
    parser.add_argument("--screenshot", type=Path, help="Save the page as it is at the end.")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    path = options.dataset.resolve()
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as worker,
        tempfile.TemporaryDirectory() as scratch,
    ):

        def judge(function, *arguments):
            return worker.submit(function, *arguments, path, Path(scratch))

        folder = options.keep.resolve() if options.keep else Path(scratch)
        if options.timing_only:
            figures = sit(path, folder, options, None, None)
        else:
            figures = sit(path, folder, options, options.full or judge(full_miou).result(), judge)
    if options.json:
        print(json.dumps(figures))
    else:
        rows = [(name, value and f"{value:,.4g}") for name, value in figures.items()]
        print_table(("figure", "value"), rows)
