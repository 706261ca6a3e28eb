"""Why a vendor's call is refused, in words that programs can rely on."""

from collections.abc import Sequence
from enum import StrEnum

from cereals_common.errors import CerealsError


class Reason(StrEnum):
    """Part of the public API: labeling.proto documents each, and none is ever renamed."""

    BAD_TOKEN = "BAD_TOKEN"
    BAD_REQUEST = "BAD_REQUEST"
    BAD_SHAPES = "BAD_SHAPES"
    REGION_UNLABELLED = "REGION_UNLABELLED"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"
    REQUEST_ID_REUSED = "REQUEST_ID_REUSED"
    NOT_YOUR_TASK = "NOT_YOUR_TASK"
    LEASE_STALE = "LEASE_STALE"
    LEASE_EXPIRED = "LEASE_EXPIRED"
    ALREADY_SUBMITTED = "ALREADY_SUBMITTED"
    IMAGE_UNREADABLE = "IMAGE_UNREADABLE"
    ANNOTATOR_SUSPENDED = "ANNOTATOR_SUSPENDED"
    RATE_LIMITED = "RATE_LIMITED"


class RefusedError(CerealsError):
    """A refusal, with the first few of its problems and a count of the rest."""

    def __init__(self, reason: Reason, message: str, problems: Sequence[str] = ()) -> None:
        self.reason = reason
        self.problems = [problem[:150] for problem in problems[:5]]
        if problems:
            message += f" ({len(problems)} in all): {'; '.join(self.problems)}"
        super().__init__(message)
