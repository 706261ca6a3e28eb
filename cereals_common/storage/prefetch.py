"""Working ahead of a consumer, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

FILE_THREADS = min(8, os.cpu_count() or 1)
"""For reading or writing labels, where each thread holds a whole image's."""


def ahead(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    depth: int,
    weight: Callable[[Item], int] = lambda _: 1,
) -> Iterator[Result]:
    """Map `work` over items in threads, in order, prefetching up to `depth` of their weight."""
    started: deque[tuple[Future[Result], int]] = deque()
    held = 0
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            started.append((pool.submit(work, item), weight(item)))
            held += started[-1][1]
            while held > depth and len(started) > 1:
                held -= started[0][1]
                yield started.popleft()[0].result()
        while started:
            yield started.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
