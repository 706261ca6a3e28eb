"""Scoring 2048×1024 images, from encoded bytes in memory to maps on the host.

Each model runs through the pipeline and through the fair loop (a DataLoader, bfloat16, channels
last and small maps), both with the default measure and the writing of shards; `speedup` is theirs.
It also runs through the plain loop (float32, softmax at full resolution and an integral image), and
alone on pixels that are already on its device. The frames are real if CEREALS_TEST_DATA has them,
and are repeated. Weights are random. The top-level figures are those of the first model.
"""

import argparse
import hashlib
import io
import json
import os
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
import imagecodecs
import numpy as np
import psutil
import torch
import torchvision
from PIL import Image
from torch.utils.data import DataLoader

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table, say
from cereals_common.data.images import decode, encode_png
from cereals_common.errors import BadInputError
from cereals_common.learning.cuda_graphs import CudaGraphRunner
from cereals_common.learning.index import CellQuery, open_index, put_shard
from cereals_common.models import devices
from cereals_common.models.build import build_model
from cereals_common.models.files import dump_model
from cereals_common.models.segmenter import Segmenter, resize
from cereals_common.records import PoolImage
from cereals_common.scoring import gpu_jpeg
from cereals_common.scoring.indexing import uncertain_cells, write_index_shard
from cereals_common.scoring.maps import MapHead, score_images
from cereals_common.scoring.pipeline import batch_length, can_capture
from cereals_common.scoring.shard import store_maps
from cereals_common.selection.maps import Maps
from cereals_common.settings import Settings
from cereals_common.settings.data import ImageSettings
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.scoring import Measure, Scoring, ScoringSettings
from cereals_common.storage.store import FolderStore

SIZE_HW, CLASSES = (1024, 2048), [f"class {n}" for n in range(19)]
SETTINGS, ENTROPY = ScoringSettings(), Scoring(measure="entropy", region_size=128)
MODELS = {
    "default": ModelSettings(pretrained=False),
    "half-scale": ModelSettings(pretrained=False, scale=0.5, detail_encoder=None),
    "resnet18": ModelSettings(pretrained=False, encoder="resnet18.a1_in1k", detail_encoder=None),
}
DEFAULT = Scoring(region_size=128)
IMAGE_SETTINGS = ImageSettings()
CORES = os.cpu_count() or 1
Run = Callable[[int], object]
"""Does some work on as many images as it is told."""


def load_frames() -> list[bytes]:
    folder = Path(os.environ.get("CEREALS_TEST_DATA", ""), "data/large-frames")
    if real := [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]:
        return real
    noise = np.random.default_rng(0).integers(0, 256, (4, 256, 512, 3), np.uint8)
    return [cv2.imencode(".jpg", cv2.resize(frame, SIZE_HW[::-1]))[1].tobytes() for frame in noise]


def cpu_seconds() -> float:
    """The CPU time of this process and of its DataLoader's workers."""
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + workers


clock: Callable[[], float] = time.perf_counter


def rate(run: Run, seconds: float, step: int) -> float:
    """Images a second over one whole call of about `seconds`; shorter calls warm up and size it."""
    run(step)
    count = step
    while True:
        start = clock()
        run(count)
        took = clock() - start
        if took > 0.7 * seconds:
            return count / took
        count = step * ceil(count / step * min(seconds / took, 40))


def pipeline(
    model: Segmenter, files: Sequence[bytes], measure: Measure, count: int, gpu_jpeg: float = 0
) -> None:
    def read(image: PoolImage) -> bytes:
        return files[image.id % len(files)]

    def load(image: PoolImage) -> Any:
        return decode(read(image), IMAGE_SETTINGS)

    images = [PoolImage(n, f"{n}", "", *SIZE_HW) for n in range(count)]
    request, settings = (
        Scoring(measure=measure, region_size=128),
        ScoringSettings(gpu_jpeg=gpu_jpeg),
    )
    for _, maps in score_images(model, images, load, request, settings, read=read):
        if isinstance(maps, Exception):
            raise maps


@torch.inference_mode()
def alone(model: Segmenter, batch: torch.Tensor, count: int) -> None:
    head, generator = MapHead(model, ENTROPY, SETTINGS.passes), torch.Generator(model.device)
    replay = CudaGraphRunner[torch.Tensor](generator)

    def work(pixels: torch.Tensor) -> torch.Tensor:
        return head(model.encode(pixels), SIZE_HW, SIZE_HW, generator)

    for _ in range(count // len(batch)):
        maps = replay("same", work, batch) if can_capture(model) else work(batch)
    maps.cpu()
    replay.release()


@dataclass(frozen=True)
class Frames(torch.utils.data.Dataset[torch.Tensor]):
    files: Sequence[bytes]

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, at: int) -> torch.Tensor:
        image = Image.open(io.BytesIO(self.files[at % len(self.files)])).convert("RGB")
        return torch.from_numpy(np.array(image))


@torch.no_grad()
def plain_rate(model: Segmenter, files: Sequence[bytes], seconds: float) -> float:
    """The workers' start is left out, which favours this side."""
    size = 4 if model.device.type == "cuda" else 1
    batches = iter(DataLoader(Frames(files), size, num_workers=min(12, CORES)))

    def run(count: int) -> None:
        for _ in range(count // size):
            cells = model.decode(
                model.encode(next(batches).to(model.device).movedim(-1, 1)), SIZE_HW, model.cell
            )
            shares = resize(cells.logits, SIZE_HW).softmax(1)
            entropy = -(shares * shares.clamp(min=1e-12).log()).sum(1, keepdim=True)
            maps = torch.cat([entropy, resize(cells.clicks[:, None], SIZE_HW)], 1)
            maps.cumsum(2).cumsum(3).cpu()

    with patch.object(devices, "compute_dtype", lambda _: torch.float32):
        return rate(run, seconds, size)


def to_shards(model: Segmenter, files: Sequence[bytes], count: int) -> None:
    def load(image: PoolImage) -> Any:
        return decode(files[image.id % len(files)], IMAGE_SETTINGS)

    images = [PoolImage(n, "", "", *SIZE_HW) for n in range(count)]
    write(score_images(model, images, load, DEFAULT, SETTINGS))


def write(scored: Iterable[tuple[PoolImage, Maps | BadInputError]]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if failed := store_maps(FolderStore(Path(folder)), "", scored, 128).set_aside:
            raise RuntimeError(failed)


@torch.inference_mode()
def fair_rate(model: Segmenter, files: Sequence[bytes], seconds: float) -> float:
    """The loop that a good engineer would write, given the same model and the same head."""
    size, cuda = batch_length(model, SIZE_HW, SETTINGS), model.device.type == "cuda"
    batches = iter(DataLoader(Frames(files), size, num_workers=min(12, CORES), pin_memory=cuda))
    head, generator = MapHead(model, DEFAULT, SETTINGS.passes), torch.Generator(model.device)

    def scored(count: int) -> Iterator[tuple[PoolImage, Maps]]:
        for first in range(0, count, size):
            features = model.encode(
                next(batches).to(model.device, non_blocking=True).movedim(-1, 1)
            )
            for n, maps in enumerate(head(features, SIZE_HW, SIZE_HW, generator).cpu().numpy()):
                yield PoolImage(first + n, "", "", *SIZE_HW), Maps(maps[0], maps[1], 8)

    return rate(lambda count: write(scored(count)), seconds, size)


def measure_index(model: Segmenter, jpegs: Sequence[bytes], seconds: float) -> dict[str, float]:
    """Writing a large pool's index on the device, and scoring it by one core's own seconds."""

    def load(image: PoolImage) -> Any:
        return decode(jpegs[image.id % len(jpegs)], IMAGE_SETTINGS)

    def extend(count: int) -> None:
        images = [PoolImage(n, f"{n}", "", *SIZE_HW) for n in range(count)]
        write_index_shard(model, images, load, spec, 10**6, SETTINGS, store)

    with tempfile.TemporaryDirectory() as folder:
        store, settings = FolderStore(Path(folder)), Settings(model=model.settings)
        spec = open_index(store, settings, [PoolImage(0, "", "", *SIZE_HW)]).spec
        written = rate(extend, seconds, batch_length(model, SIZE_HW, SETTINGS))
        index = open_index(store, settings, [])
        header, one = index.header(index.spec.keys[0]), index.cells([0])
        repeated = dict.fromkeys(range(1024), one)
        put_shard(store, "long/", header.fingerprint, header.coarse, repeated)
        [shard], threads = store.list("long/"), torch.get_num_threads()
        on_cpu = deepcopy(model).cpu()
        torch.set_num_threads(1)
        for repeats in 1, 4:  # the first warms up
            start = time.process_time()
            uncertain_cells(on_cpu, index, [shard.key] * repeats, CellQuery(count=4000), {})
            scored = repeats * len(repeated) / (time.process_time() - start)
        torch.set_num_threads(threads)
    return {"written": written, "scored_on_a_core": scored, "kb": shard.size / len(repeated) / 1e3}


def measure_model(model: Segmenter, jpegs: Sequence[bytes], seconds: float) -> dict[str, float]:
    size = batch_length(model, SIZE_HW, SETTINGS)
    pixels = torch.cat([model.as_batch(decode(jpegs[0], IMAGE_SETTINGS))] * size)
    tuned = rate(partial(pipeline, model, jpegs, "entropy"), seconds, size)
    votes = rate(partial(pipeline, model, jpegs, "vote-entropy"), seconds / 2, size)
    unfed = rate(partial(alone, model, pixels), seconds / 2, size)
    plain = plain_rate(model, jpegs, seconds / 2)
    fair = fair_rate(model, jpegs, seconds)
    whole = rate(partial(to_shards, model, jpegs), seconds, size)
    return {
        "plain": plain,
        "fair": fair,
        "with_shards": whole,
        "speedup": whole / fair,
        "pipeline": tuned,
        "model_alone": unfed,
        "share_of_alone": tuned / unfed,
        "vote_entropy_ratio": tuned / votes,
    }


def measure_gpu_jpeg(model: Segmenter, jpegs: Sequence[bytes], seconds: float) -> dict[str, float]:
    def timed(measure: Measure, share: float, length: float) -> float:
        return rate(
            partial(pipeline, model, jpegs, measure, gpu_jpeg=share), length, gpu_jpeg.GROUP
        )

    entropy = timed("entropy", 1, seconds)
    return {
        "pipeline": entropy,
        "half_on_host": timed("entropy", 0.5, seconds),
        "vote_entropy_ratio": entropy / timed("vote-entropy", 1, seconds / 2),
    }


def measure_png(model: Segmenter, jpegs: Sequence[bytes], seconds: float) -> dict[str, float]:
    """Decoders alone, a thread a core, and on a GPU, where they are the limit, the pipeline."""
    pngs = [encode_png(decode(jpeg, IMAGE_SETTINGS)) for jpeg in jpegs[:2]]
    decoders: dict[str, Callable[[bytes], Any]] = {
        "cereals": lambda data: decode(data, IMAGE_SETTINGS),
        "opencv": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR),
        "pillow": lambda data: Image.open(io.BytesIO(data)).load(),
        "libpng": imagecodecs.png_decode,
        "libspng": imagecodecs.spng_decode,
        "torchvision": lambda data: torchvision.io.decode_png(
            torch.asarray(bytearray(data), dtype=torch.uint8)
        ),
    }

    def run(decoder: Callable[[bytes], Any], count: int) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            deque(pool.map(lambda n: decoder(pngs[n % len(pngs)]) is None, range(count)), 0)

    rates = {name: rate(partial(run, f), seconds / 4, CORES) for name, f in decoders.items()}
    if model.device.type == "cuda":
        rates["pipeline"] = rate(partial(pipeline, model, pngs, "entropy"), seconds, CORES)
    fastest = max(rates[name] for name in decoders)
    return rates | {"share_of_fastest": rates.get("pipeline", rates["cereals"]) / fastest}


def measure_memory(model: Segmenter, jpegs: Sequence[bytes]) -> dict[str, float]:
    """The process's peak resident megabytes, for some images and for ten times as many."""
    few, peaks = 128, {}
    if model.device.type != "cuda":  # a lighter model, as malloc takes dozens of images to settle
        few, light = 20, MODELS["resnet18"].model_copy(update={"scale": 0.25})
        model = build_model(light, CLASSES).to(model.device)
    pipeline(model, jpegs, "entropy", few // 2)
    for count in few, 10 * few:
        worker = threading.Thread(target=pipeline, args=(model, jpegs, "entropy", count))
        worker.start()
        peak = 0
        while worker.is_alive():
            peak = max(peak, psutil.Process().memory_info().rss)
            worker.join(0.01)
        peaks[f"{count} images"] = peak / 1e6
    return peaks


def measure_serve(model: Segmenter, jpegs: Sequence[bytes], count: int) -> dict[str, float]:
    """One shard through Ray Serve, with images and maps in MinIO, against the same in-process."""
    from cereals.local_ray import local_ray
    from cereals.scorer import app
    from cereals.scorer_client import ScoreCall, ScorerClient
    from cereals_common.project import Project
    from tests.support.servers import Minio

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bucket = stack.enter_context(Minio()).new_bucket()
        store = bucket.model_dump(mode="json", exclude_unset=True)
        store |= {"access_key": Minio.access_key, "secret_key": Minio.secret_key}
        (folder / "cereals.yaml").write_text(json.dumps({"store": store, "classes": CLASSES}))
        project = Project.create(folder)
        project.store.put("model", dump_model(model))
        images = []
        for n in range(count + 1):
            data = jpegs[n % len(jpegs)] + b"%d" % n  # distinct, so that no features are cached
            project.store.put(f"pool/{n}.jpg", data)
            uri = f"{bucket.url}/pool/{n}.jpg"
            images.append(PoolImage(n, hashlib.sha256(data).hexdigest(), uri, *SIZE_HW))
        stack.enter_context(local_ray())
        client = ScorerClient(app.start(project), project.internal_token)
        call = partial(ScoreCall, model_key="model", scoring=ENTROPY, prefix="maps/")
        client.score(call(images=images[:1]))
        start = time.perf_counter()
        if set_aside := client.score(call(images=images[1:])).set_aside:
            raise RuntimeError(set_aside)
        served = count / (time.perf_counter() - start)
    start = time.perf_counter()
    pipeline(model, jpegs, "entropy", count)
    in_process = count / (time.perf_counter() - start)
    return {"served": served, "in_process": in_process, "share": served / in_process}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--seconds", type=float, default=4, help="the length of a main timing")
    parser.add_argument("--no-serve", action="store_true", help="leave out Ray Serve and MinIO")
    parser.add_argument("--only-models", action="store_true", help="time nothing but the models")
    parser.add_argument("--cpu-time", action="store_true", help="rates by CPU time, if it is busy")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.cpu_time:
        global clock
        clock = cpu_seconds
    device, jpegs = devices.best_device(), load_frames()
    models = {name: build_model(MODELS[name], CLASSES).to(device) for name in options.models}
    first, last = options.models[0], options.models[-1]
    rows: dict[str, dict[str, float]] = {}
    groups: dict[str, dict[str, float]] = {}

    def note(table: dict[str, dict[str, float]], name: str, figures: dict[str, float]) -> None:
        table[name] = figures
        say(f"{name}: " + ", ".join(f"{k} {v:.4g}" for k, v in figures.items()), stderr=True)

    if not options.only_models:
        note(groups, "peak_mb", measure_memory(models[last], jpegs))
    for name, model in models.items():
        note(rows, name, measure_model(model, jpegs, options.seconds))
        if device.type == "cuda":
            note(groups, f"{name} with gpu_jpeg", measure_gpu_jpeg(model, jpegs, options.seconds))
    if not options.only_models:
        note(groups, "index", measure_index(models[first], jpegs, options.seconds))
        note(groups, "png", measure_png(models[last], jpegs, options.seconds))
    if find_spec("ray") and not (options.no_serve or options.only_models):
        count = max(6, round(rows[first]["pipeline"] * options.seconds * 2))
        groups["serve"] = measure_serve(models[first], jpegs, count)
    machine = torch.cuda.get_device_name() if device.type == "cuda" else device.type
    result = {key: rows[first][key] for key in ("speedup", "vote_entropy_ratio")} | {
        "serve_share": groups.get("serve", {}).get("share"),
        "machine": f"{machine}, {CORES} cores",
    }
    if options.json:
        print(json.dumps(result | {"models": rows} | groups, indent=2))
        return
    figures = [[name, *(f"{value:.4g}" for value in row.values())] for name, row in rows.items()]
    print_table(["model", *rows[first]], figures, f"Images a second on {result['machine']}")
    for title, group in groups.items():
        print_table([*group], [[f"{value:.4g}" for value in group.values()]], title)


if __name__ == "__main__":
    main()
