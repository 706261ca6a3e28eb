"""What a stored label means today, after classes were added and merged.

Stored labels never change. One is outdated if its author could not choose a class that has since
been split from its own.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.records import MOST_ASKINGS, NO_LABEL, Answer, Patch, Splits


@dataclass(frozen=True)
class Lineage:
    """Where each class came from, and what it was merged into."""

    comes_from: Sequence[Sequence[int]]
    """By class id, the classes as which it may have been labelled before it was added."""
    merged: dict[int, int]
    """For each class that was merged away, the one that holds its labels now."""
    _splits: dict[int, Splits] = field(default_factory=dict, init=False, repr=False, compare=False)

    def splits(self, class_count: int | None) -> Splits:
        """What the labels of someone who knew the first classes, or with None all, may hide."""
        if class_count is None:
            return ()
        if class_count not in self._splits:
            pairs: set[tuple[int, int]] = set()
            for later in range(class_count, len(self.comes_from)):
                parents = {*map(self.now, self.comes_from[later])}
                parents |= {old for old, new in pairs if new in parents}
                pairs |= {(old, self.now(later)) for old in parents - {self.now(later)}}
            self._splits[class_count] = tuple(sorted(pairs))
        return self._splits[class_count]

    def now(self, class_id: int) -> int:
        """The class that holds this one's labels today."""
        return self.merged.get(class_id, class_id)

    def patch(self, stored: Patch, class_count: int | None) -> Patch:
        """A patch with today's class ids, and the splits of the classes that it holds."""
        if not (self.merged or self.splits(class_count)):
            return stored
        pixels, packed = zlib.decompress(stored.packed), stored.packed
        if any(old in pixels for old in self.merged):
            pixels = pixels.translate(bytes(map(self.now, range(256))))
            packed = zlib.compress(pixels, 1)
        splits = tuple(pair for pair in self.splits(class_count) if pair[0] in pixels)
        return replace(stored, packed=packed, splits=splits)

    def answer(self, stored: Answer, class_count: int | None) -> Answer:
        """An answer with today's class id, and the later classes that it may hide."""
        if not (self.merged or self.splits(class_count)):
            return stored
        class_id = self.now(stored.class_id)
        maybe = tuple(new for old, new in self.splits(class_count) if old == class_id)
        return replace(stored, class_id=class_id, maybe=maybe)


def one_pixel(answer: Answer) -> Patch:
    """An answer as a patch, which is outdated if the answer is."""
    region = Region(answer.y, answer.x, answer.y + 1, answer.x + 1)
    patch = Patch.of(answer.image, region, np.array([[answer.class_id]], np.uint8))
    return replace(patch, splits=tuple((answer.class_id, new) for new in answer.maybe))


def certain_patch(patch: Patch) -> Patch:
    """A patch with no label in place of its outdated ones."""
    if not patch.splits:
        return patch
    table = np.arange(256, dtype=np.uint8)
    table[[old for old, _ in patch.splits]] = NO_LABEL
    return replace(patch, packed=zlib.compress(table[patch.labels].tobytes(), 1), splits=())


def certain_answer(answer: Answer) -> Answer:
    """An answer, or "unsure" in its place if it is outdated."""
    return replace(answer, class_id=NO_LABEL, maybe=()) if answer.maybe else answer


def without_replaced(answers: Sequence[Answer]) -> Sequence[Answer]:
    """The answers, with "unsure" for each outdated one whose point has been answered afresh."""
    if not any(answer.maybe for answer in answers):
        return answers
    fresh = {(a.image.id, a.y, a.x) for a in answers if not a.maybe and a.class_id != NO_LABEL}
    return [certain_answer(a) if (a.image.id, a.y, a.x) in fresh else a for a in answers]


def due_again(answers: Sequence[Answer], asked: Mapping[tuple[int, int, int], int]) -> list[Answer]:
    """An outdated answer for each point that may be asked again, given how often each was `asked`.

    That is none that is still out, or that has `MOST_ASKINGS` outdated answers already.
    """
    given = Counter((each.image.id, each.y, each.x) for each in answers)
    old = defaultdict(list)
    for each in answers:
        if each.maybe:
            old[each.image.id, each.y, each.x].append(each)
    return [
        own[0]
        for at, own in old.items()
        if len(own) < MOST_ASKINGS and asked.get(at, 0) <= given[at]
    ]


def may_agree(
    labels: NDArray[np.uint8], splits: Iterable[tuple[int, int]], others: NDArray[np.uint8]
) -> NDArray[np.bool_]:
    """Where outdated `labels` differ from `others` only by a class that came later."""
    table = np.zeros((256, 256), np.bool_)
    for pair in splits:
        table[pair] = True
    return table[labels, others]


def comparable(
    versions: Sequence[NDArray[np.uint8]], splits: Sequence[Collection[tuple[int, int]]]
) -> Sequence[NDArray[np.uint8]]:
    """Labellings of one place, made blank where two differ only by a class that came later."""
    if not any(splits):
        return versions
    undecided = np.zeros(versions[0].shape, np.bool_)
    for own, own_splits in zip(versions, splits, strict=True):
        for other in versions:
            undecided |= may_agree(own, own_splits, other)
    return [np.where(undecided, np.uint8(NO_LABEL), own) for own in versions]
