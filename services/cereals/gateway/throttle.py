"""Keeping one vendor from crowding out the others."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from cereals_common.tasks.refusals import Reason, RefusedError

MAX_IMAGE_STREAMS = 32


class Throttle:
    """A bucket of a second's calls for each vendor, and a count of its open streams."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._lock = threading.Lock()
        self._full_at: dict[int, float] = {}
        self._streams = Counter[int]()

    def admit(self, vendor_id: int) -> None:
        """Count a call, or refuse it if the vendor is over its rate."""
        with self._lock:
            now = time.monotonic()
            debt = max(self._full_at.get(vendor_id, now) - now, 0) + 1 / self._per_second
            if debt > 1:
                message = f"the limit is {self._per_second:g} calls a second"
                raise RefusedError(Reason.RATE_LIMITED, message)
            self._full_at[vendor_id] = now + debt

    @contextmanager
    def stream(self, vendor_id: int) -> Iterator[None]:
        """Count one of a vendor's open image streams, refusing too many: each holds a thread."""
        with self._lock:
            if self._streams[vendor_id] >= MAX_IMAGE_STREAMS:
                message = f"the limit is {MAX_IMAGE_STREAMS} images being read at once"
                raise RefusedError(Reason.RATE_LIMITED, message)
            self._streams[vendor_id] += 1
        try:
            yield
        finally:
            with self._lock:
                self._streams[vendor_id] -= 1
