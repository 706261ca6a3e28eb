"""What a simulation measures, as it is stored and reported."""

from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.storage.release import check_readable
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.pace import CENTRAL, Pace

RESULTS_FILE = "results.json"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Versioned(Record):
    """A record that is a file of its own."""

    format: Literal[1] = 1
    oldest_reader: str = "0.1.0"


class Seconds(Record):
    """An annotator's modelled time, drawing by hand and with a model's help."""

    hand: float
    assisted: float

    @classmethod
    def of(cls, effort: Effort, pace: Pace = CENTRAL) -> "Seconds":
        return cls(hand=pace.by_hand(effort), assisted=pace.assisted(effort))

    def minutes(self) -> str:
        """Both in whole minutes, as in "140 / 95"."""
        return f"{self.hand / 60:,.0f} / {self.assisted / 60:,.0f}"


class Times(Record):
    """The times to 95% and 99% of full supervision's mIoU; None where a level is not reached."""

    t95: Seconds | None = None
    t99: Seconds | None = None


class Timings(Times):
    """A curve's times at the central pace, with those at every pace."""

    paces: dict[str, Times] = Field(default_factory=dict)
    validation_seconds: Seconds | None = None
    """What a project would have spent on validation labels by t95; here they are free."""


class BoughtRegion(Record):
    """One region that was bought."""

    image_id: int
    region: Region
    predicted_clicks: float
    clicks: int


class MapPicture(Record):
    """Keys of the grey PNGs of one image's maps, each scaled to its own peak."""

    image_id: int
    information: str
    clicks: str


class ValidationScore(Versioned):
    """A model on the validation images; IoU is by class id, None for a class that they lack."""

    miou: float
    iou: tuple[float | None, ...]


class RoundResult(Versioned):
    """What one round bought, and the model trained on everything up to and including it."""

    number: int
    region_size: int | None
    """None for whole images, and for blocks."""
    scored: bool
    """Whether a model chose the picks and predicted their clicks."""
    picks: tuple[BoughtRegion, ...]
    spent: float
    """So far, in the unit of the total budget, or in clicks without one."""
    clicks: float
    """So far, as a share of the full set's. An answer counts as one."""
    pixels: float
    quality: ValidationScore
    maps: tuple[MapPicture, ...]
    answers: tuple[tuple[int, int, int, int], ...] = ()
    """The image id, y, x and class id of each."""
    effort: Effort = Effort()
    """So far."""


class Run(Record):
    seed: int
    rounds: tuple[RoundResult, ...]
    ended: str


class CurvePoint(Record):
    clicks: float
    pixels: float
    miou: float
    effort: Effort = Effort()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> Seconds:
        """At the central pace."""
        return Seconds.of(self.effort)


class ExampleImage(Record):
    """An image of one round with its maps; paths are below the output folder."""

    name: str
    round: int
    size_hw: tuple[int, int]
    """The frame of `picks`; each picture spans it, at a size of its own."""
    image: str
    information: str | None
    clicks: str | None
    picks: tuple[Region, ...]


class StrategyResult(Timings):
    """One strategy over all seeds; None is a level that was not reached."""

    c95: float | None
    p95: float | None
    mean_miou: float | None
    """Over `SimulationResults.budgets`."""
    curve: tuple[CurvePoint, ...]
    runs: tuple[Run, ...]
    pictures: tuple[ExampleImage, ...]


class SimulationResults(Versioned):
    dataset: str
    classes: tuple[str, ...]
    images: int
    clicks: int
    pixels: int
    simulated_clicks: bool
    """Whether clicks were traced from masks, for want of real polygons."""
    true_cost: bool = False
    """Whether selection was given the real clicks, which makes the figures an upper bound."""
    errors: bool = False
    """Whether the annotators erred."""
    full_miou: float
    full_iou: tuple[float | None, ...]
    budgets: tuple[float, float] | None
    """The shares of the clicks between which every strategy has a curve."""
    strategies: dict[str, StrategyResult]

    def summary(self) -> dict[str, Any]:
        """The results as JSON, without the single runs and the pictures."""
        return self.model_dump(
            mode="json", exclude={"strategies": {"__all__": {"runs", "pictures"}}}
        )


_VersionedT = TypeVar("_VersionedT", bound=Versioned)


def parse(kind: type[_VersionedT], data: bytes, name: str) -> _VersionedT:
    """Read a stored record, refusing one that is damaged or needs a later release."""
    try:
        check_readable(name, Versioned.model_validate_json(data).oldest_reader)
        return kind.model_validate_json(data)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInputError(
            f"{name} is damaged, or in another release's format "
            f"({'.'.join(map(str, problem['loc']))}: {problem['msg']}); delete it and run again"
        ) from None


def read_results(folder: Path) -> SimulationResults:
    return parse(
        SimulationResults, (folder / RESULTS_FILE).read_bytes(), str(folder / RESULTS_FILE)
    )
