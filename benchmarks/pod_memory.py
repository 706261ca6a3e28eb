"""Peak memory of each container on this node, sampled until Ctrl-C. Run it as root.

It counts anonymous and shared memory, which a limit cannot reclaim, and leaves out files' pages.
"""

import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cereals.cli.terminal import print_table

POD = re.compile(r"cereals-(?:(train|sweep|scorer).*?(head|worker|$)|([a-z]+))")


def sample():
    """(name, MiB) of each container, which is named after its pod and its first process."""
    used, names = Counter(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if not (pod := POD.match((process / "root/etc/hostname").read_text())):
                continue
            container = (process / "ns/pid").readlink()
            sizes = re.findall(
                r"Pss_(?:Anon|Shmem): +(\d+)", (process / "smaps_rollup").read_text()
            )
            used[container] += sum(map(int, sizes)) / 1024
            if re.search(r"NSpid:.*\s1\n", (process / "status").read_text()):
                sidecar = re.search(
                    "AUTOSCALER|telemetry|health-check", (process / "cmdline").read_text()
                )
                parts = (*pod.groups(), sidecar and sidecar[0].lower())
                names[container] = " ".join(filter(None, parts))
    return [(names[container], size) for container, size in used.items() if container in names]


if __name__ == "__main__":
    peaks = Counter()
    with suppress(KeyboardInterrupt):
        while True:
            for name, size in sample():
                peaks[name] = max(peaks[name], round(size))
            time.sleep(4)
    print_table(("container", "peak MiB"), sorted(peaks.items()))
