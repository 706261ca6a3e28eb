"""What a round costs: on large frames with the default model, and on a large pool through Ray.

`frames` times first tasks through `cereals run`, and later rounds in this process, in CPU seconds.
With `--encode N` it encodes only N frames, and fills the index with copies of their cells: the
rounds are still run on the whole pool, and the time to encode it is derived. `pool` plays three
rounds on small images with the tests' tiny model, through Ray, PostgreSQL and MinIO. `quality`
simulates rounds on the real sets with maps of every image, and of those that the index picks.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # or idle threads would count as work

from benchmarks.round_parts import frames, large_pool, quality
from cereals.cli.terminal import print_table


def flattened(figures, prefix=""):
    for name, value in figures.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}: ")
        else:
            yield prefix + name, f"{value:,.3f}" if isinstance(value, float) else value


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["frames", "pool", "quality"], default="frames")
    parser.add_argument("--images", type=int, help="1,000 frames, or a pool of 200,000")
    parser.add_argument("--encode", type=int, default=16, help="the frames that are really indexed")
    parser.add_argument("--only", choices=["first-tasks", "later-rounds"], help="of `frames`")
    parser.add_argument("--sets", nargs="+", default=["dubai", "camvid"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, help="3 on frames, or 5 in each simulation")
    parser.add_argument("--keep", type=Path, help="a folder for what another run can use again")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, kept = Path(scratch), (options.keep or Path(scratch)).resolve()
        if options.part == "frames":
            measured = frames.measure(
                root,
                kept,
                options.images or 1000,
                options.encode,
                options.rounds or 3,
                options.only,
            )
        elif options.part == "pool":
            measured = large_pool.measure(root, kept, options.images or 200_000)
        else:
            data = Path(os.environ["CEREALS_TEST_DATA"], "data")
            measured = {
                name: quality.measure(kept / name, data / name, options.seeds, options.rounds or 5)
                for name in options.sets
            }
    if options.json:
        print(json.dumps(measured))
    else:
        print_table(["figure", "measured"], flattened(measured))
