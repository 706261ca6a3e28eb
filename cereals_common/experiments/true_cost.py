"""The paper's upper bound: cost maps made from the labels, the one place selection sees them."""

import cv2
import numpy as np
import torch

from cereals_common.records import Patch
from cereals_common.scoring.cost import border_clicks, boundaries
from cereals_common.selection.maps import Maps


def with_true_cost(maps: Maps, whole: Patch, region_size: int) -> Maps:
    """The maps with an image's real vertices and boundaries in place of the predicted ones."""
    clicks = np.zeros_like(maps.clicks)
    if whole.vertices_xy is not None:
        cells = (whole.vertices_xy[:, ::-1] // maps.cell).astype(np.intp)
        np.add.at(clicks, tuple(cells.clip(0, np.array(clicks.shape) - 1).T), 1)
    labels = cv2.resize(whole.labels, clicks.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    one_hot = labels == np.unique(labels)[:, None, None]
    edges = boundaries(torch.from_numpy(one_hot[None]).float())[0].numpy()
    clicks[edges] += border_clicks(whole.image.size_hw, region_size, maps.cell)
    return Maps(maps.information, clicks, maps.cell)
