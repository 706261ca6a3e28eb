"""The search, behind gRPC."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import cast

import grpc

from cereals import metrics, rpc
from cereals.selector_client import to_message, to_region
from cereals.v1 import selector_pb2, selector_pb2_grpc
from cereals.v1.selector_pb2 import FindCandidatesRequest, FindCandidatesResponse
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import Shard
from cereals_common.settings.deployment import SelectorSettings
from cereals_common.settings.selection import Fusion
from cereals_common.storage.store import Store

_MAX_REQUEST_BYTES = 256 << 20
"""Room for ten million bought regions."""


def start(settings: SelectorSettings, store: Store, token: str) -> rpc.RunningServer:
    return rpc.serve(
        partial(selector_pb2_grpc.add_SelectorServiceServicer_to_server, _Selector(store)),
        selector_pb2.DESCRIPTOR.services_by_name["SelectorService"],
        settings.host,
        settings.port,
        rpc.shared_token(token),
        max_message_bytes=_MAX_REQUEST_BYTES,
    )


@dataclass(frozen=True)
class _Selector(selector_pb2_grpc.SelectorServiceServicer):
    store: Store

    def FindCandidates(
        self, request: FindCandidatesRequest, context: grpc.ServicerContext
    ) -> FindCandidatesResponse:
        query = Query(
            fusion=cast(Fusion, request.fusion),
            alpha=request.alpha,
            region_size=request.region_size,
            count=request.count,
            distinct=request.distinct,
            images=tuple(request.images),
        )
        shards = [Shard(shard.maps_key, shard.summary_key) for shard in request.shards]
        bought = defaultdict(list)
        for each in request.bought:
            bought[each.image_id].append(to_region(each))

        found = find_candidates(self.store, shards, query, bought)

        metrics.MAPS_OPENED.inc(found.opened)
        response = FindCandidatesResponse(opened=found.opened)
        for best in found.candidates:
            response.candidates.add(
                region=to_message(best.image_id, best.region),
                score=best.score,
                information=best.information,
                clicks=best.clicks,
            )
        return response
