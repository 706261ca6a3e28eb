"""The scorer's HTTP interface: its messages, and a client."""

import io
import json
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar, Self

import httpx
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from cereals_common.errors import CerealsError, CrashError, NotFoundError, UnavailableError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape, load_shapes
from cereals_common.learning.index import CellQuery, IndexSpec, Ranked, best_of
from cereals_common.records import Patch, PoolImage
from cereals_common.scoring.shard import Scored
from cereals_common.settings.scoring import Scoring

STATUSES = {NotFoundError: 410, UnavailableError: 503, CerealsError: 422}
_REGIONS_PER_CALL = 2048
_SHARDS_PER_CALL = 64
_TRIES = 3
# A call is silent for as long as a shard takes, and so is a proxy whose node has vanished.
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, getattr(socket, "TCP_KEEPIDLE", 0) or vars(socket)["TCP_KEEPALIVE"], 30),
]


class Call(BaseModel):
    path: ClassVar[str]
    model_key: str | None
    """In the store. None is the untrained model, which is enough for embedding."""


class ScoreCall(Call):
    """Answered with `Scored`."""

    path = "/score"
    images: list[PoolImage]
    scoring: Scoring
    prefix: str
    evict: bool = False
    """Whether all that the round scores fits the cache, and so is worth making room for."""


class EmbedCall(Call):
    """Answered with an .npy file that has a row for each region."""

    path = "/embed"
    regions: list[tuple[PoolImage, Region]]


class IndexCall(Call):
    """Writes a shard of the index. Answered with pairs of a bad image's id and the reason."""

    path = "/index"
    index: IndexSpec
    images: list[PoolImage]
    pool_size: int
    cache: bool = False
    """Whether to cache the images' whole features too, as every round will make their maps."""


class FitCall(Call):
    """Trains a model that the ledger has ordered, unless it is trained already."""

    path = "/fit"
    model_id: int


class RankCall(Call):
    """Answered with an .npz file of the most uncertain cells in these shards of the index."""

    path = "/rank"
    index: IndexSpec
    query: CellQuery
    bought: dict[int, list[Region]]
    held_out: list[int]


class PredictCall(Call):
    """Answered with an .npy file of class probabilities at points of the index."""

    path = "/predict"
    index: IndexSpec
    points: list[tuple[int, int, int]]


class PrelabelCall(Call):
    """Answered with the model's prediction in the regions, as shapes."""

    path = "/prelabel"
    image: PoolImage
    regions: list[Region]


class Hints(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """An image with the labels that people gave it, since the scorer has no ledger."""

    image: PoolImage
    regions: list[tuple[Region, bytes]]

    @classmethod
    def of(cls, image: PoolImage, patches: Sequence[Patch]) -> Self:
        return cls(image=image, regions=[(patch.region, patch.packed) for patch in patches])

    def patches(self) -> list[Patch]:
        return [Patch(self.image, region, packed) for region, packed in self.regions]


class InpaintCall(Call):
    """Writes to the store. Answered with pairs of an unreadable image's id and the reason."""

    path = "/inpaint"
    model_id: int
    passes: int | None
    images: list[Hints]


@dataclass(frozen=True)
class ScorerClient:
    url: str
    token: str
    replicas: int = 1
    """How many calls are worth making at once."""
    wait_seconds: float = 6 * 3600
    """For one call, which may need a new node and then a whole shard."""

    def score(self, call: ScoreCall) -> Scored:
        return Scored.model_validate_json(self.send(call))

    def embed(
        self, model_key: str | None, regions: Sequence[tuple[PoolImage, Region]]
    ) -> NDArray[np.float32]:
        order = sorted(range(len(regions)), key=lambda at: regions[at][0].id)
        calls = [
            EmbedCall(model_key=model_key, regions=[regions[at] for at in part])
            for part in np.array_split(order, len(order) // _REGIONS_PER_CALL + 1)
        ]
        with ThreadPoolExecutor(self.replicas) as pool:
            parts = [np.load(io.BytesIO(reply)) for reply in pool.map(self.send, calls)]
        vectors: NDArray[np.float32] = np.concatenate(parts)[np.argsort(order)]
        return vectors

    def index(self, call: IndexCall) -> dict[int, str]:
        return dict(json.loads(self.send(call)))

    def rank(self, call: RankCall) -> Ranked:
        """Share the index's shards among the replicas, and merge their best cells."""
        keys = call.index.keys
        size = max(1, min(_SHARDS_PER_CALL, -(-len(keys) // self.replicas)))
        parts = (
            call.index.model_copy(update={"keys": keys[at : at + size]})
            for at in range(0, len(keys), size)
        )
        with ThreadPoolExecutor(self.replicas) as pool:
            replies = pool.map(self.send, (call.model_copy(update={"index": p}) for p in parts))
            return best_of((Ranked(**np.load(io.BytesIO(r))) for r in replies), call.query.count)

    def predict(self, call: PredictCall) -> NDArray[np.float32]:
        probabilities: NDArray[np.float32] = np.load(io.BytesIO(self.send(call)))
        return probabilities

    def prelabel(self, call: PrelabelCall) -> list[Shape]:
        return [*load_shapes(self.send(call))]

    def inpaint(self, call: InpaintCall) -> dict[int, str]:
        return dict(json.loads(self.send(call)))

    def send(self, call: Call) -> bytes:
        for _ in range(_TRIES):
            reply = self._post(call)
            if reply.is_success:
                return reply.content
            # 500 is Serve's answer when the replica dies, and it does not repeat the call.
            if reply.status_code != 500:
                # Any other status of Serve's own means that no replica is deployed yet.
                kinds = {status: kind for kind, status in STATUSES.items()} | {401: CerealsError}
                kind = kinds.get(reply.status_code, UnavailableError)
                raise kind(f"the scorer: {reply.text[:2000]}")
        raise CrashError(
            f"the scorer's replica died {_TRIES} times on one call, most likely for lack of "
            f"memory; give it more. Ray says: {reply.text[:2000]}"
        )

    def _post(self, call: Call) -> httpx.Response:
        transport = httpx.HTTPTransport(socket_options=_KEEP_ALIVE)
        try:
            # A proxy named in the environment would be shown the token.
            with httpx.Client(transport=transport, trust_env=False) as client:
                return client.post(
                    self.url.rstrip("/") + call.path,
                    content=call.model_dump_json(),
                    headers={"Authorization": f"Bearer {self.token}"},
                    timeout=httpx.Timeout(self.wait_seconds, connect=10),
                )
        except httpx.ReadTimeout:
            raise UnavailableError(
                f"the scorer at {self.url} gave no reply in {self.wait_seconds / 60:g} minutes; "
                "see whether its workers are waiting for a node"
            ) from None
        except httpx.TransportError as error:
            raise UnavailableError(f"the scorer at {self.url} does not answer: {error}") from None
