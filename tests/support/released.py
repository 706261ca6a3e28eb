"""All that a project holds, as plain data that a later release must read alike."""

import hashlib

from cereals_common.ledger import charges, classes, labels, pool, rounds, tasks
from cereals_common.selection.shards import Shard, read_maps


def contents(project):
    with project.ledger.read() as tx:
        totals, patches = charges.totals(tx, project.settings), labels.current(tx, None)
        [shard, *_] = rounds.shards_of(tx, rounds.published_count(tx))
        keys = Shard(shard.maps_key, shard.summary_key)
        maps = read_maps(project.store, keys, int(shard.image_ids[0]))
        return {
            "classes": classes.names(tx),
            "images": pool.count(tx),
            "tasks": {state: count for state, count in tasks.counts(tx).items() if count},
            "money": [f"{amount:.6f}" for amount in (totals.spent, totals.reserved)],
            "patches": [
                f"image {p.image.id} at {p.region.top},{p.region.left}: {p.clicks} clicks, "
                f"labels {digest(p.labels.tobytes())}, file {digest(project.read(p.image))}"
                for p in labels.patches(tx, patches)
            ],
            "maps": [f"{plane.sum():.3g}" for plane in (maps.information, maps.clicks)],
        }


def digest(data):
    return hashlib.sha256(data).hexdigest()[:12]
