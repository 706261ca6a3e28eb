"""A shard's two objects: its maps, readable by byte range, and their summary in Parquet."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cereals_common.errors import BadInputError, NotFoundError, UsageError
from cereals_common.records import PoolImage
from cereals_common.selection.bounds import PARETO_BOUND, TOP_K, pareto_bound, top_k
from cereals_common.selection.maps import (
    FORMAT,
    Maps,
    StoredMaps,
    check_format,
    dump_maps,
    load_maps,
    quantise,
    restore,
)
from cereals_common.selection.windows import sum_windows
from cereals_common.storage.release import check_readable
from cereals_common.storage.store import Store, put_by_content

ENTRY: list[Any] = [("image_id", "i8"), ("look", "i8"), ("start", "i8"), ("length", "i8")]
"""A row's image, its perceptual hash ("look"), and where its maps lie in the shard's object."""
SUMMARY = np.dtype(ENTRY + TOP_K + PARETO_BOUND)


@dataclass(frozen=True, slots=True)
class Shard:
    maps_key: str
    summary_key: str


def write_shard(
    store: Store, prefix: str, scored: Iterable[tuple[PoolImage, Maps]], region_size: int
) -> Shard:
    """Store images' maps and their summary as a shard; the same input gives the same keys."""
    data, rows = io.BytesIO(), []
    for image, maps in scored:
        try:
            stored = quantise(maps, image.size_hw)
        except BadInputError as error:
            raise BadInputError(f"image {image.id}: {error}") from None
        start = data.tell()
        length = data.write(dump_maps(stored))
        windows = sum_windows(stored, region_size)
        entry = image.id, image.perceptual_hash, start, length
        rows.append((*entry, *top_k(windows), *pareto_bound(windows)))
    return Shard(
        put_by_content(store, prefix, data.getvalue(), ".maps"),
        write_summary(store, prefix, np.array(rows, SUMMARY), region_size),
    )


def write_summary(store: Store, prefix: str, rows: NDArray[np.void], region_size: int) -> str:
    """Store rows of `SUMMARY` as Parquet, and return the key."""
    columns = {}
    for name in SUMMARY.names or ():
        columns[name] = pa.array(rows[name].ravel())
        if SUMMARY[name].shape:
            columns[name] = pa.FixedSizeListArray.from_arrays(columns[name], *SUMMARY[name].shape)
    metadata = {"format": str(FORMAT), "oldest_reader": "0.1.0", "region_size": str(region_size)}
    table = pa.table(columns, metadata=metadata)
    file = io.BytesIO()
    pq.write_table(table, file, use_dictionary=False, compression="none", write_page_checksum=True)
    return put_by_content(store, prefix, file.getvalue(), ".parquet")


def read_summary(store: Store, shard: Shard, region_size: int | None = None) -> NDArray[np.void]:
    """Read a shard's rows of `SUMMARY`, refusing those made for another `region_size`."""
    key = shard.summary_key
    data = pa.BufferReader(store.get(key))
    try:
        table = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)
    except (pa.ArrowException, OSError):
        raise BadInputError(f"{key} is not a whole Parquet file; score its shard again") from None
    metadata = table.schema.metadata or {}
    check_readable(key, metadata.get(b"oldest_reader", b"0").decode())
    check_format(key, int(metadata.get(b"format", 0)))
    if region_size not in (None, made_for := int(metadata[b"region_size"])):
        raise UsageError(
            f"{key} summarises regions of {made_for} pixels, not {region_size}; "
            "ask for that size, or score again"
        )
    rows = np.empty(len(table), SUMMARY)
    for name in SUMMARY.names or ():
        column = table[name].combine_chunks()
        values = column.flatten() if SUMMARY[name].shape else column
        rows[name] = np.from_dlpack(values).reshape(rows[name].shape)
    return rows


def open_maps(store: Store, shard: Shard, entry: np.void) -> StoredMaps:
    """Read the maps that a row with the fields of `ENTRY` points to."""
    return load_maps(store.get(shard.maps_key, int(entry["start"]), int(entry["length"])))


def read_maps(store: Store, shard: Shard, image_id: int) -> Maps:
    rows = read_summary(store, shard)
    for entry in rows[rows["image_id"] == image_id]:
        return restore(open_maps(store, shard, entry))
    raise NotFoundError(f"image {image_id} is not in {shard.summary_key}")
