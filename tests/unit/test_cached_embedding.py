"""A screened round encodes a large image once, for its maps, its regions' vectors and training."""

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.models.build import build_model
from cereals_common.scoring.embed import embed_regions
from cereals_common.scoring.maps import score_images
from cereals_common.settings.scoring import Scoring, ScoringSettings
from tests.support.models import TINY_MODEL, Pictures


def test_regions_across_tiles_embed_from_what_scoring_cached_though_the_cache_was_full(tmp_path):
    model, pictures = build_model(TINY_MODEL, "abc"), Pictures(2, (600, 1000))
    settings, (old, new) = ScoringSettings(), pictures.images
    regions = [(new, Region(280, 480, 344, 544)), (new, Region(0, 0, 64, 64))]

    def score(image, cache):
        [*score_images(model, [image], pictures.load, Scoring(region_size=64), settings, cache)]

    score(old, FeatureCache(tmp_path, 1e9))
    size = sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))
    cache = FeatureCache(tmp_path, 1.2 * size, memory=0)
    cache.scoring_evicts = True
    score(new, cache)
    pictures.loads.clear()
    cached = embed_regions(model, regions, pictures.load, settings, cache)

    assert not pictures.loads and cached.any(1).all()
    fresh = embed_regions(model, regions, pictures.load, settings, FeatureCache(None, 0))
    np.testing.assert_allclose(cached, fresh, atol=1e-5)
