"""What a replica does for each call."""

import io
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from cereals import metrics
from cereals.local_ray import cores
from cereals.scorer_client import (
    Call,
    EmbedCall,
    FitCall,
    IndexCall,
    InpaintCall,
    PredictCall,
    PrelabelCall,
    RankCall,
    ScoreCall,
)
from cereals.trainer.fit import fit_ordered
from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.shapes import dump_shapes
from cereals_common.geometry.specks import without_specks
from cereals_common.geometry.tracing import brushes
from cereals_common.inpainting.fitting import load_inpainter
from cereals_common.inpainting.results import InpaintingResults
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index
from cereals_common.ledger import models
from cereals_common.models.devices import best_device
from cereals_common.models.files import load_model
from cereals_common.models.segmenter import Segmenter
from cereals_common.project import Project
from cereals_common.scoring.embed import embed_regions
from cereals_common.scoring.indexing import predict_points, uncertain_cells, write_index_shard
from cereals_common.scoring.maps import score_images, untrained_model
from cereals_common.scoring.predict import predict
from cereals_common.scoring.shard import store_maps


class Calls:
    def __init__(self, project: Project) -> None:
        self._project, self._settings = project, project.settings
        cache = FeatureCache.of(project.cache_dir, project.settings)
        # On a GPU, encoding beats the disk, and a cache would turn CUDA graphs off.
        self._cache = cache if best_device().type == "cpu" else None
        self._inpainter = lru_cache(maxsize=1)(lambda key: load_inpainter(project.store.get(key)))
        # A round's scoring model, and the one that its users get.
        self._model = lru_cache(maxsize=2)(self._load_model)
        self._encoder = lru_cache(maxsize=1)(untrained_model)

    def answer(self, path: str, body: bytes) -> bytes:
        """Run the call at this URL path, and return the body of its reply."""
        handlers: dict[type[Call], Callable[[Any], bytes]] = {
            ScoreCall: self._score,
            EmbedCall: self._embed,
            IndexCall: self._index,
            FitCall: self._fit,
            RankCall: self._rank,
            PredictCall: self._predict,
            PrelabelCall: self._prelabel,
            InpaintCall: self._inpaint,
        }
        # Ray allows one thread to a replica that reserves no cores.
        torch.set_num_threads(int(self._settings.scorer.cpus) or cores())
        for call, handler in handlers.items():
            if call.path == path:
                return handler(call.model_validate_json(body))
        raise UsageError(f"there is no call {path}")

    def _score(self, call: ScoreCall) -> bytes:
        project, model, request = self._project, self._model(call.model_key), call.scoring
        if self._cache:
            self._cache.scoring_evicts = call.evict
        with metrics.SHARD_SECONDS.time():
            found = score_images(
                model,
                call.images,
                project.load,
                request,
                self._settings.scoring,
                self._cache,
                project.read,
            )
            scored = store_maps(project.store, call.prefix, found, request.region_size)
        metrics.IMAGES_SCORED.inc(len(call.images) - len(scored.set_aside))
        metrics.IMAGES_SET_ASIDE.inc(len(scored.set_aside))
        return scored.model_dump_json().encode()

    def _embed(self, call: EmbedCall) -> bytes:
        model, load, file = self._model(call.model_key), self._project.load, io.BytesIO()
        np.save(file, embed_regions(model, call.regions, load, self._settings.scoring, self._cache))
        return file.getvalue()

    def _index(self, call: IndexCall) -> bytes:
        project, model = self._project, self._encoder(call.index.model)
        with metrics.SHARD_SECONDS.time():
            set_aside = write_index_shard(
                model,
                call.images,
                project.load,
                call.index,
                call.pool_size,
                self._settings.scoring,
                project.store,
                self._cache if call.cache else None,
                project.read,
            )
        metrics.IMAGES_SET_ASIDE.inc(len(set_aside))
        return json.dumps([*set_aside.items()]).encode()

    def _fit(self, call: FitCall) -> bytes:
        # A fit can outlive the coordinator that asked for it; the next one then only waits for it.
        with self._project.ledger.exclusive("trainer"):
            with self._project.ledger.read() as tx:
                trained = models.get(tx, call.model_id).key
            if not trained:
                fit_ordered(self._project, call.model_id, True, metrics.TRAINING_PROGRESS.set)
        return b""

    def _rank(self, call: RankCall) -> bytes:
        model, index = self._model(call.model_key), Index(self._project.store, call.index)
        file = io.BytesIO()
        best = uncertain_cells(
            model, index, call.index.keys, call.query, call.bought, call.held_out
        )
        np.savez(file, points=best.points, scores=best.scores)
        return file.getvalue()

    def _predict(self, call: PredictCall) -> bytes:
        model, index = self._model(call.model_key), Index(self._project.store, call.index)
        file = io.BytesIO()
        np.save(file, predict_points(model, index, np.array(call.points, np.int64).reshape(-1, 3)))
        return file.getvalue()

    def _prelabel(self, call: PrelabelCall) -> bytes:
        labels = predict(self._model(call.model_key), self._project.load(call.image), call.regions)
        parts = ((without_specks(labels[region.slices]), region) for region in call.regions)
        return dump_shapes([shape for own, r in parts for shape in brushes(own, r.top, r.left)])

    def _inpaint(self, call: InpaintCall) -> bytes:
        model = self._inpainter(call.model_key)
        results = InpaintingResults(self._project.store, call.model_id)
        load, unread = self._project.load, []
        for hints in call.images:
            try:
                found = model.inpaint(hints.image, hints.patches(), load, self._cache, call.passes)
            except BadInputError as error:
                unread.append((hints.image.id, str(error)))
            else:
                results.put(hints.image.id, found)
        return json.dumps(unread).encode()

    def _load_model(self, key: str | None) -> Segmenter:
        if key is None:
            return untrained_model(self._settings.model)
        return load_model(self._project.store.get(key), factory=self._settings.model.factory)
