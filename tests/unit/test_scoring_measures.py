from math import log

import pytest
import torch
from torch.nn import functional

from cereals_common.models import upsampling
from cereals_common.models.accelerate import AttentionByHead
from cereals_common.models.devices import best_device
from cereals_common.scoring.cost import border_clicks, boundaries
from cereals_common.scoring.information import class_weighted, entropy, erode, vote_entropy


def cell(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)


def test_certainty_has_no_information():
    assert entropy(cell(1, 0, 0)).item() == 0
    assert class_weighted(cell(1, 0, 0), torch.tensor([1.0, 0, 0])).item() == 0


def test_entropy_is_in_nats():
    assert entropy(cell(0.5, 0.25, 0.25)).item() == pytest.approx(1.5 * log(2))


def test_doubt_about_a_rare_class_weighs_more():
    shares = torch.tensor([0.64, 0.32, 0.04])
    assert class_weighted(cell(0.5, 0, 0.5), shares).item() == pytest.approx(
        0.25 / 0.8 + 0.25 / 0.2
    )


def test_a_class_that_is_predicted_nowhere_has_a_finite_weight():
    assert class_weighted(cell(0.5, 0.5), torch.tensor([1.0, 0])).item() == pytest.approx(25.25)


def test_erosion_removes_a_line_of_doubt_and_keeps_an_area():
    doubt = torch.zeros(1, 6, 8)
    doubt[:, :, 6] = doubt[:, :3, :3] = 1
    assert erode(doubt)[0].nonzero().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_vote_entropy_counts_winners_and_not_margins():
    passes = [cell(9, 0, 0), cell(0.1, 0, 0), cell(0, 5, 0), cell(-3, -2, -1)]
    assert vote_entropy(passes).item() == pytest.approx(1.5 * log(2))
    assert vote_entropy(passes[:2]).item() == 0


def test_a_nan_logit_is_not_hidden_by_voting():
    assert vote_entropy([cell(1, 0), cell(0, float("nan"))]).isnan()


def test_a_straight_boundary_adds_four_clicks_to_a_region_that_it_crosses():
    logits = torch.zeros(1, 2, 8, 8)
    logits[:, 0, :, :3] = logits[:, 1, :, 3:] = 1
    assert boundaries(logits)[0].nonzero().tolist() == [[row, 2] for row in range(8)]
    assert boundaries(logits).sum() * border_clicks((100, 100), 32, cell=4) == 4


def test_the_edge_of_the_image_is_a_free_border():
    assert border_clicks((50, 40), 64, cell=4) == 0
    assert border_clicks((50, 400), 64, cell=4) == border_clicks((400, 400), 64, cell=4) / 2


@pytest.mark.parametrize(
    ("map_hw", "grid_hw"), [((5, 7), (16, 23)), ((1, 1), (3, 2)), ((4, 8), (4, 20))]
)
def test_the_gpus_upsampling_equals_the_portable_one(map_hw, grid_hw):
    random, device = torch.Generator().manual_seed(0), best_device()
    maps = torch.randn(2, 6, *map_hw, generator=random)
    guide = 50 * torch.rand(2, 3, *grid_hw, generator=random)
    neighbours = upsampling._neighbours(guide.to(device), map_hw, None)
    by_rows = upsampling._blend_by_rows(maps.to(device), *neighbours, grid_hw[1])
    torch.testing.assert_close(by_rows.cpu(), upsampling.at_cells(maps, guide))


@pytest.mark.parametrize("options", [{"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}])
def test_attention_by_head_equals_torchs(options):
    parts = torch.randn(3, 2, 3, 300, 16, generator=torch.Generator().manual_seed(0))
    with AttentionByHead():
        fast = functional.scaled_dot_product_attention(*parts.bfloat16(), **options)
    exact = functional.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(fast.float(), exact, atol=0.03, rtol=0)
