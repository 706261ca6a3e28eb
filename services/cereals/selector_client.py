"""The search of a running selector, called as if it were local."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import grpc

from cereals import rpc
from cereals.v1.selector_pb2 import FindCandidatesRequest, ImageRegion
from cereals.v1.selector_pb2_grpc import SelectorServiceStub
from cereals_common.geometry.regions import Region
from cereals_common.records import Bought, Candidate
from cereals_common.selection.search import Query, SearchResult
from cereals_common.selection.shards import Shard

_DEADLINE_SECONDS = 3600
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # The selector is always a neighbour, and the token must not reach a proxy.
    ("grpc.enable_http_proxy", 0),
    # Finds a selector whose machine has vanished; servers refuse more frequent pings.
    ("grpc.keepalive_time_ms", 360_000),
    # Otherwise a retry would inherit the back-off of connections that failed before a restart.
    ("grpc.use_local_subchannel_pool", 1),
)


@dataclass(frozen=True)
class SelectorClient:
    address: str
    token: str = field(repr=False)

    def find_candidates(
        self, shards: Sequence[Shard], query: Query, bought: Bought
    ) -> SearchResult:
        """Raises `UnavailableError` while the selector or its store is down."""
        request = FindCandidatesRequest(
            shards=(FindCandidatesRequest.Shard(**asdict(shard)) for shard in shards),
            bought=(to_message(id_, each) for id_, regions in bought.items() for each in regions),
            **asdict(query),
        )
        server = f"the selector at {self.address}"
        with grpc.insecure_channel(self.address, _OPTIONS) as channel, rpc.calling(server):
            response = SelectorServiceStub(channel).FindCandidates(
                request, timeout=_DEADLINE_SECONDS, metadata=rpc.bearer(self.token)
            )
        candidates = [
            Candidate(c.region.image_id, to_region(c.region), c.score, c.information, c.clicks)
            for c in response.candidates
        ]
        return SearchResult(candidates, response.opened)


def to_message(image_id: int, region: Region) -> ImageRegion:
    return ImageRegion(
        image_id=image_id,
        top=region.top,
        left=region.left,
        bottom=region.bottom,
        right=region.right,
    )


def to_region(message: ImageRegion) -> Region:
    return Region(message.top, message.left, message.bottom, message.right)
