"""Parts of pool images for people to look at, without decoding a whole image for each."""

import hashlib
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial

from cereals_common.data.images import decode
from cereals_common.data.pyramid import Pixels, dump_pyramid, level_for, read_box, shrink
from cereals_common.errors import NotFoundError
from cereals_common.geometry.regions import Region
from cereals_common.records import PoolImage
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.store import Store

_ROOT, _FORMAT = "tiles/", 1
_SMALL_PIXELS, _SMALL_KEPT = 6_000_000, 4
_HUGE_PIXELS = 2**25
"""Up to here a whole image decodes in a fraction of a second, and in 100 MB."""
_OVERVIEW = 2
"""The first level that is stored of an image that is only seen from afar, as in a list."""
_LOCKS = 64
_DECODING_LARGE = threading.Lock()
"""A process decodes one large image at a time, for its memory."""


class Pictures:
    """Crops images, from any thread: huge ones from tiles in the store, and others from memory.

    It keeps the latest few small images decoded, and one larger one.
    """

    def __init__(
        self, store: Store, read: Callable[[PoolImage], bytes], settings: ImageSettings
    ) -> None:
        self._store, self._read, self._settings = store, read, settings
        self._small = lru_cache(_SMALL_KEPT)(self._decode)
        self._large: dict[PoolImage, Pixels] = {}
        # A question's two pictures are asked for at once, and must wait for one decoding.
        self._small_locks = [threading.Lock() for _ in range(_LOCKS)]

    def crop(self, image: PoolImage, box: Region, size_hw: tuple[int, int] | None = None) -> Pixels:
        """A new RGB array of a box of an image, reduced to `size_hw` if that is given."""
        size_hw = size_hw or box.size_hw
        if image.height * image.width <= _HUGE_PIXELS:
            return shrink(self._decoded(image)[box.slices], size_hw)
        level = level_for(image.size_hw, box, size_hw)
        read = partial(self._read_tiles, image, box, level)
        with suppress(NotFoundError):
            return shrink(read(0), size_hw)
        first_level = _OVERVIEW if level >= _OVERVIEW else 0
        self.prepare(image, first_level)
        return shrink(read(first_level), size_hw)

    def prepare(self, image: PoolImage, first_level: int = 0) -> None:
        """Store an image's tiles, if it is huge and has none, so that no picture waits for that."""
        key = self._key(image, first_level)
        if image.height * image.width <= _HUGE_PIXELS or self._store.exists(key):
            return
        with _DECODING_LARGE:
            if not self._store.exists(key):
                self._large.clear()
                data = self._read(image)
                lossless = not data.startswith(b"\xff\xd8")
                data = dump_pyramid(decode(data, self._settings), lossless, first_level)
                self._store.put(key, data)

    def _read_tiles(self, image: PoolImage, box: Region, level: int, first_level: int) -> Pixels:
        read = partial(self._store.get, self._key(image, first_level))
        return read_box(read, image.size_hw, box, level)

    def _decoded(self, image: PoolImage) -> Pixels:
        if image.height * image.width <= _SMALL_PIXELS:
            with self._small_locks[image.id % _LOCKS]:
                return self._small(image)
        with _DECODING_LARGE:
            if image not in self._large:
                self._large.clear()  # first, so that two are never in memory
                self._large[image] = self._decode(image)
            return self._large[image]

    def _decode(self, image: PoolImage) -> Pixels:
        return decode(self._read(image), self._settings)

    def _key(self, image: PoolImage, first_level: int) -> str:
        deciding = f"{_FORMAT} {first_level} {self._settings.bands} {self._settings.value_range}"
        return f"{_ROOT}{image.sha256}-{hashlib.sha256(deciding.encode()).hexdigest()[:8]}"


def erase_tiles(store: Store, hashes: Collection[str]) -> None:
    """Delete the tiles of the images with these hashes, whatever settings they were made with."""
    for key in [found.key for found in store.list(_ROOT)]:
        if key.removeprefix(_ROOT).partition("-")[0] in hashes:
            store.delete(key)
