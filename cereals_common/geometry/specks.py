"""Cleaning a prediction of pieces that are too small for a person to see or correct."""

import cv2
import numpy as np
from numpy.typing import NDArray

_LEAST_PIXELS = 16


def without_specks(labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Give each piece of under 16 pixels the class of the nearest larger one."""
    specks = np.zeros(labels.shape, np.bool_)
    for class_id in np.unique(labels):
        pieces = np.asarray(
            cv2.connectedComponents((labels == class_id).view(np.uint8))[1], np.intp
        )
        specks |= (pieces > 0) & (np.bincount(pieces.ravel()) < _LEAST_PIXELS)[pieces]
    if specks.all():
        return labels
    # Each pixel gets the number, from 1 and row by row, of the nearest one outside a speck.
    nearest = cv2.distanceTransformWithLabels(
        specks.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    return labels[~specks][np.asarray(nearest, np.intp) - 1]
