"""Deciding from their recent work whether a vendor or an annotator is to be named or suspended.

Each fault has a rate that is usual. Evidence that someone exceeds a rate is the log likelihood
ratio of a binomial test, so a few bad tasks prove little and a run of them much.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum

_TO_WATCH, _TO_NAME, _TO_SUSPEND = 1, 4.5, 7
"""Evidence; chance alone reaches these in about one look in 12, in 700 and in 10,000."""
_MOST_TRIALS = 200
"""More count as this many, or a trifling excess would be proved in the end."""
_PRIOR_TRIALS = 4


class Fault(Enum):
    """What can be wrong with work: its usual rate, the rate too high for anyone, and its words."""

    WRONG = 0.06, 0.35, "{bad} of {of} checked labels were wrong"
    UNSURE = 0.25, 0.5, "{share} of the last {of} tasks' labels were unsure"
    SKIPS = 0.25, 0.5, "skipped {bad} of the last {of} tasks"
    CAPPED = 0.25, 1.0, "{bad} of the last {of} tasks reached their maximum price"
    OVERPRICED = 0.2, 0.5, "{bad} of {of} tasks took far more clicks than another vendor's"
    DISPUTED = 0.1, 1.0, "{bad} of {of} checked tasks differ from another's, with no majority"

    def __init__(self, usual: float, too_high: float, words: str) -> None:
        self.usual, self.too_high, self.words = usual, too_high, words


@dataclass(frozen=True)
class Count:
    """How often a fault was seen, in how many chances, and how often is usual in those."""

    bad: float = 0
    of: int = 0
    usual: float = 0

    def __add__(self, other: "Count") -> "Count":
        return Count(self.bad + other.bad, self.of + other.of, self.usual + other.usual)

    def evidence_over(self, rate: float) -> float:
        """The log likelihood ratio for a true rate above both `rate` and the usual one."""
        if not self.of:
            return 0
        seen, rate = self.bad / self.of, max(rate, self.usual / self.of)
        if seen <= rate:
            return 0
        pairs = (seen, rate), (1 - seen, 1 - rate)
        return min(self.of, _MOST_TRIALS) * sum(p * math.log(p / q) for p, q in pairs if p > 0)


Counts = Mapping[Fault, Count]


@dataclass(frozen=True)
class FoundFault:
    """A fault with enough evidence to name someone, in words."""

    reason: str
    suspend: bool


def count(fault: Fault, outcomes: Iterable[float]) -> Count:
    """Count a fault from one outcome for each task: 1 for bad, 0 for good, or a share."""
    listed = [*outcomes]
    return Count(sum(listed), len(listed), fault.usual * len(listed))


def assess(own: Counts, others: Counts) -> FoundFault | None:
    """Find someone's worst fault, if the evidence is enough to name them.

    Hard images are hard for all, so suspension takes doing worse than the `others` or, with
    nobody to compare, a rate that is too high for anyone.
    """
    findings = []
    for fault, seen in own.items():
        peers = others.get(fault, Count())
        theirs = (peers.bad + _PRIOR_TRIALS * fault.too_high) / (peers.of + _PRIOR_TRIALS)
        named_over = min(peers.bad / max(peers.of, 1), fault.too_high)
        suspend = seen.evidence_over(min(theirs, fault.too_high)) >= _TO_SUSPEND
        if fault is Fault.DISPUTED:  # both sides have it, and it does not say which is wrong
            named_over, suspend = 0, False
        if (evidence := seen.evidence_over(named_over)) >= _TO_NAME:
            share = f"{seen.bad / seen.of:.0%}"
            reason = fault.words.format(bad=round(seen.bad), of=seen.of, share=share)
            findings.append((suspend, evidence, FoundFault(reason, suspend)))
    return max(findings, key=lambda each: each[:2])[2] if findings else None


def is_worthless(wrong: Count) -> bool:
    """Whether so much was wrong in checks that the unchecked work would do a model harm."""
    return wrong.bad > Fault.WRONG.too_high * wrong.of


def is_doubtful(own: Counts) -> bool:
    """Whether checks so far look worse than usual, but are too few to be sure."""
    too_few = own[Fault.WRONG].of < _MOST_TRIALS
    faults = Fault.WRONG, Fault.OVERPRICED
    return too_few and any(own[fault].evidence_over(0) >= _TO_WATCH for fault in faults)
