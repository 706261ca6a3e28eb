"""The index: a fixed sample of each image's cells with their frozen features, in the store.

A shard is one object: a header, each image's id and number of cells, and then the cells, image by
image. The coordinator reads it, so there is no torch here.
"""

import hashlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import Answer, Bought, PoolImage
from cereals_common.settings import Settings
from cereals_common.settings.model import ModelSettings, default_scale
from cereals_common.settings.section import Section
from cereals_common.storage.prefetch import ahead
from cereals_common.storage.store import Store

Points = NDArray[np.int64]
"""(n, 3): the image id, y and x of some pixels."""

_ROOT, _FORMAT = "index/", 2
_POOL_CELLS = 115_000
_FRAME_CELLS, _FRAME_PIXELS = 115, 2048 * 1024
"""With the default encoders, a frame of this size takes 62 kB."""
_FEWEST_CELLS = 16
_FIRST_SHARD_PIXELS, _SHARD_PIXELS, _SHARD_IMAGES = 2**21, 2**29, 2048
_READERS = 8
_HEADER = np.dtype([("fingerprint", "S16"), ("images", "<u4"), ("coarse", "<u4"), ("all", "<u4")])
_ENTRY = np.dtype([("id", "<i8"), ("cells", "<i8")])
_LEVELS = 127


class IndexSpec(Section):
    """All that names an index, to send to another process."""

    prefix: str
    model: ModelSettings
    """The frozen model whose features it holds, with its scale decided."""
    keys: tuple[str, ...]


class CellQuery(Section):
    """A request for the cells that are most worth asking about."""

    count: int
    per_image: bool = False
    """Rank images instead: each by its best cell, with a score for all its cells together."""
    priorities: tuple[float, ...] = ()
    """By class id, how much its uncertainty counts; empty if all count once."""
    images: tuple[int, ...] = ()
    """If given, the ids of the only images to rank."""


class Ranked(NamedTuple):
    """Points by falling score."""

    points: Points
    scores: NDArray[np.float32]


def points_of(answers: Iterable[Answer]) -> Points:
    """The points that the answers are about."""
    return np.array([(each.image.id, each.y, each.x) for each in answers], np.int64).reshape(-1, 3)


def outside(points: Points, bought: Bought) -> NDArray[np.bool_]:
    """Which of the points lie in no bought region."""
    free, order = np.ones(len(points), np.bool_), np.argsort(points[:, 0])
    ids, starts = np.unique(points[order, 0], return_index=True)
    for image_id, rows in zip(ids.tolist(), np.split(order, starts)[1:], strict=True):
        for region in bought.get(image_id, ()):
            low, high = (region.top, region.left), (region.bottom, region.right)
            free[rows] &= ~((points[rows, 1:] >= low) & (points[rows, 1:] < high)).all(1)
    return free


def best_of(parts: Iterable[Ranked], count: int) -> Ranked:
    """Merge rankings into their `count` best distinct points, whatever their order."""
    best = Ranked(np.empty((0, 3), np.int64), np.empty(0, np.float32))
    for part in parts:
        least = np.partition(part.scores, -count)[-count] if len(part.scores) > count else -np.inf
        points = np.concatenate([best.points, part.points[part.scores >= least]])
        scores = np.concatenate([best.scores, part.scores[part.scores >= least]])
        distinct = np.unique(_as_keys(points), return_index=True)[1]
        order = distinct[np.argsort(-scores[distinct], kind="stable")[:count]]
        best = Ranked(points[order], scores[order])
    return best


@dataclass(frozen=True)
class IndexCells:
    """Cells of the index, one to a row. Features are bytes, on a square-root scale for each row."""

    image_ids: NDArray[np.int64]
    records: NDArray[np.void]

    @classmethod
    def of(
        cls, points: Points, edge: NDArray[np.float32], features: NDArray[np.float32]
    ) -> "IndexCells":
        """Compress features (n, C), with each cell's point and edge strength."""
        records = np.empty(len(points), _record(features.shape[1]))
        peaks = np.abs(features).max(1, keepdims=True, initial=1e-12)
        records["y"], records["x"], records["edge"] = points[:, 1], points[:, 2], edge
        records["step"] = peaks[:, 0] / _LEVELS**2
        levels = np.copysign(_LEVELS * np.sqrt(np.abs(features) / peaks), features)
        records["levels"] = np.rint(levels)
        return cls(points[:, 0], records)

    @classmethod
    def join(cls, parts: Sequence["IndexCells"]) -> "IndexCells":
        """The rows of all the parts, in order."""
        if not parts:
            return cls(np.empty(0, np.int64), np.empty(0, _record(0)))
        dtype = parts[0].records.dtype  # as plain bytes they are copied far faster
        records = np.concatenate([part.records.view(f"V{dtype.itemsize}") for part in parts])
        return cls(np.concatenate([part.image_ids for part in parts]), records.view(dtype))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "IndexCells":
        dtype = self.records.dtype
        records = self.records.view(f"V{dtype.itemsize}")[rows].view(dtype)
        return IndexCells(self.image_ids[rows], records)

    @property
    def points(self) -> Points:
        """The pixel at the centre of each cell."""
        return np.column_stack([self.image_ids, self.records["y"], self.records["x"]])

    @property
    def edge(self) -> NDArray[np.float32]:
        """Each cell's edge strength: the most that features change beside it, as a share."""
        return self.records["edge"].astype(np.float32)

    def features(self) -> NDArray[np.float32]:
        """The head's inputs (n, C), not yet standardised."""
        features: NDArray[np.float32] = self.records["levels"].astype(np.float32)
        features *= np.abs(features)
        features *= self.records["step"][:, None]
        return features


class ShardHeader(NamedTuple):
    """What a shard holds."""

    fingerprint: str
    """That of the model which gave its features."""
    coarse: int
    """How many of the first channels are the main encoder's."""
    record: np.dtype[np.void]
    entries: NDArray[np.void]


@dataclass(frozen=True)
class Index:
    """Reads an index's shards. An image may be in several, or not yet in any."""

    store: Store
    spec: IndexSpec
    _headers: dict[str, ShardHeader] = field(default_factory=dict, init=False, compare=False)

    def header(self, key: str) -> ShardHeader:
        """What one shard holds."""
        if key not in self._headers:
            self._headers[key] = _read_header(self.store, key)
        return self._headers[key]

    @cached_property
    def _directory(self) -> NDArray[np.int64]:
        """(4, images) by id: the id, shard number, first byte and number of cells."""
        parts = [np.empty((4, 0), np.int64)]
        for number, header in enumerate(ahead(self.header, self.spec.keys, _READERS, 4 * _READERS)):
            ids, cells = header.entries["id"], header.entries["cells"]
            starts = (cells.cumsum() - cells) * header.record.itemsize + header.entries.nbytes
            parts.append(np.stack([ids, 0 * ids + number, starts + _HEADER.itemsize, cells]))
        table = np.concatenate(parts, axis=1)
        return table[:, np.unique(table[0], return_index=True)[1]]

    @property
    def image_ids(self) -> NDArray[np.int64]:
        """Those of the indexed images, sorted."""
        ids: NDArray[np.int64] = self._directory[0]
        return ids

    def missing(self, images: Sequence[PoolImage]) -> list[PoolImage]:
        """Those of the images that are not indexed."""
        found = _find(self.image_ids, np.array([image.id for image in images], np.int64))[1]
        return [*compress(images, ~found)]

    def shard(self, key: str) -> IndexCells:
        """All the cells of one shard."""
        return _read_shard(self.store, key, self.header(key))

    def cells(self, image_ids: Iterable[int]) -> IndexCells:
        """All the cells of those of the images that are indexed, by image id."""
        return IndexCells.join([*self._by_image(image_ids)])

    def at(self, points: Points) -> tuple[IndexCells, NDArray[np.bool_]]:
        """The cells at the points, in their order, and which of the points have one."""
        wanted = np.unique(_as_keys(points))
        parts = self._by_image(points[:, 0].tolist())
        cells = IndexCells.join([part[_find(wanted, _as_keys(part.points))[1]] for part in parts])
        keys = _as_keys(cells.points)
        order = np.argsort(keys)
        rows, found = _find(keys[order], _as_keys(points))
        return cells[order[rows[found]]], found

    def _by_image(self, image_ids: Iterable[int]) -> Iterator[IndexCells]:
        def read(entry: list[int]) -> IndexCells:
            image_id, shard, start, cells = entry
            key = self.spec.keys[shard]
            record = self.header(key).record
            data = self.store.get(key, start, cells * record.itemsize)
            return IndexCells(np.full(cells, image_id), np.frombuffer(data, record))

        entries = self._directory[:, np.isin(self.image_ids, [*image_ids])]
        return ahead(read, entries.T.tolist(), _READERS, 4 * _READERS)


def open_index(
    store: Store, settings: Settings, pool: Sequence[PoolImage], scope: str = ""
) -> Index:
    """The index for these settings, as far as it is built. `pool` decides a new one's scale.

    Pools that share a store, and number their images differently, each need their own `scope`.
    """
    encoding = {"encoder", "detail_encoder", "pretrained", "weights", "scale", "tile_size"}
    deciding = settings.model_dump_json(
        include={"model": encoding, "images": {"bands", "value_range"}}
    )
    digest = hashlib.sha256(f"{_FORMAT} {scope} {deciding}".encode()).hexdigest()
    prefix = f"{_ROOT}{digest[:16]}/"
    if keys := sorted(found.key for found in store.list(prefix)):
        scale = float(keys[0].removeprefix(prefix).partition("/")[0])
    else:
        sample = [pool[at] for at in range(0, len(pool), 1 + len(pool) // 256)]
        scale = settings.model.scale or (default_scale(sample) if sample else 1.0)
    prefix += f"{float(scale)}/"
    model = settings.model.model_copy(update={"architecture": "frozen", "scale": scale})
    own = tuple(key for key in keys if key.startswith(prefix))
    return Index(store, IndexSpec(prefix=prefix, model=model, keys=own))


def cells_wanted(size_hw: tuple[int, int], pool_size: int) -> int:
    """How many cells of an image to index: more of a larger image, and more in a small pool."""
    by_size = _FRAME_CELLS * math.sqrt(math.prod(size_hw) / _FRAME_PIXELS)
    return round(max(_FEWEST_CELLS, by_size, _POOL_CELLS / pool_size))


def shard_batches(images: Sequence[PoolImage]) -> Iterator[list[PoolImage]]:
    """Group images into shards in a random order, small ones first so that work can start soon."""
    batch, room, limit = list[PoolImage](), _FIRST_SHARD_PIXELS, _FIRST_SHARD_PIXELS
    for image in sorted(images, key=lambda image: image.sha256):
        batch.append(image)
        room -= max(image.height * image.width, _SHARD_PIXELS // _SHARD_IMAGES // 8)
        if room <= 0 or len(batch) == _SHARD_IMAGES:
            yield batch
            limit = min(2 * limit, _SHARD_PIXELS)
            batch, room = [], limit
    if batch:
        yield batch


def put_shard(
    store: Store, prefix: str, fingerprint: str, coarse: int, images: Mapping[int, IndexCells]
) -> None:
    """Store some images' cells, given by image id, as one shard."""
    if not images:
        return
    entries = np.array([(image_id, len(cells)) for image_id, cells in images.items()], _ENTRY)
    records = IndexCells.join([*images.values()]).records
    header = np.array((fingerprint, len(entries), coarse, records["levels"].shape[1]), _HEADER)
    name = hashlib.sha256(entries.tobytes()).hexdigest()[:24]
    store.put(prefix + name, b"".join(part.tobytes() for part in (header, entries, records)))


def erase(store: Store, image_ids: Collection[int]) -> None:
    """Remove these images' features from every index in the store."""
    for key in [found.key for found in store.list(_ROOT)]:
        header = _read_header(store, key)
        ids = header.entries["id"].tolist()
        if len(kept := [each for each in ids if each not in image_ids]) < len(ids):
            cells = _read_shard(store, key, header)
            rest = {each: cells[cells.image_ids == each] for each in kept}
            put_shard(store, key.rpartition("/")[0] + "/", header.fingerprint, header.coarse, rest)
            store.delete(key)


def _record(channels: int) -> np.dtype[np.void]:
    place = [("y", "<u4"), ("x", "<u4"), ("edge", "<f2")]
    return np.dtype([*place, ("step", "<f4"), ("levels", "i1", (channels,))])


def _read_header(store: Store, key: str) -> ShardHeader:
    header = np.frombuffer(store.get(key, 0, _HEADER.itemsize), _HEADER)[0]
    fingerprint, images, coarse, channels = header.item()
    entries = np.frombuffer(store.get(key, _HEADER.itemsize, images * _ENTRY.itemsize), _ENTRY)
    return ShardHeader(fingerprint.decode(), coarse, _record(channels), entries)


def _read_shard(store: Store, key: str, header: ShardHeader) -> IndexCells:
    data = store.get(key, _HEADER.itemsize + header.entries.nbytes)
    ids = np.repeat(header.entries["id"], header.entries["cells"])
    return IndexCells(ids, np.frombuffer(data, header.record))


def _as_keys(points: Points) -> NDArray[np.complex128]:
    """One sortable number for each point."""
    return np.asarray(points[:, 0] + 1j * (points[:, 1] * 2**26 + points[:, 2]), np.complex128)


def _find(ordered: NDArray[Any], keys: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Where each key is in a sorted array, and whether it is there."""
    rows = np.searchsorted(ordered, keys)
    return rows, np.searchsorted(ordered, keys, "right") > rows
