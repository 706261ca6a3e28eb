"""What an inspection finds: where a model that never saw some labels contradicts them."""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cereals_common.geometry.regions import Region

Kind = Literal["class", "segment", "missed", "answer"]
"""What is doubted: all of a class, a part of it, a class that nobody drew, or an answer."""
LOOKS_WRONG = 0.5
"""The suspicion from which a submission is counted as a likely error."""


@dataclass(frozen=True)
class Finding:
    """Labels of one class where the model predicts another."""

    kind: Kind
    given: int
    predicted: int
    image_id: int
    box: Region
    suspicion: float
    """From 0 to 1. It orders the queue, and is not a probability."""

    @property
    def looks_wrong(self) -> bool:
        return self.suspicion >= LOOKS_WRONG

    def describe(self, classes: Sequence[str]) -> str:
        """Say in a few words what looks wrong, given the names of the classes."""
        given, predicted = classes[self.given], classes[self.predicted]
        return {
            "class": f"the {given} looks like {predicted}",
            "segment": f"part of the {given} looks like {predicted}",
            "missed": f"{predicted} seems to be missing from the {given}",
            "answer": f"an answer of {given} looks like {predicted}",
        }[self.kind]

    def as_json(self, classes: Sequence[str]) -> dict[str, Any]:
        """Its fields for programs, with the classes by name."""
        named = {"given": classes[self.given], "predicted": classes[self.predicted]}
        return asdict(self) | named | {"looks_wrong": self.looks_wrong}


class Opinion(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """The model's class ids on an even grid over a region, or at an answer's pixel."""

    image_id: int
    region: Region
    rows: int
    packed: bytes

    @classmethod
    def of(cls, image_id: int, region: Region, grid: NDArray[np.uint8]) -> Self:
        packed = zlib.compress(grid.tobytes())
        return cls(image_id=image_id, region=region, rows=len(grid), packed=packed)

    @property
    def grid(self) -> NDArray[np.uint8]:
        return np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.rows, -1)


@dataclass(frozen=True)
class Inspection:
    """The model's opinion of one submission or import."""

    findings: Sequence[Finding]
    """The most suspicious first."""
    predictions: Sequence[Opinion]

    @property
    def suspicion(self) -> float:
        return self.findings[0].suspicion if self.findings else 0
