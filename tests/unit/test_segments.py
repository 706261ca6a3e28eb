import numpy as np

from cereals_common.geometry.segments import count_segments, count_shapes, errors_by_size


def test_segments_join_at_corners_and_void_is_none():
    labels = np.array([[1, 0, 0, 1], [0, 1, 255, 255], [0, 0, 255, 0]], np.uint8)
    assert count_segments(labels) == 4
    assert count_segments(np.full((2, 2), 255, np.uint8)) == 0


def test_errors_fall_in_the_band_of_their_true_segment():
    truth = np.zeros((100, 100), np.uint8)
    truth[:2, :5] = 1  # 0.1% of the image
    truth[50:60, 50:60] = 1  # 1%
    truth[-1] = 255
    wrong = np.zeros_like(truth, bool)
    wrong[0, :8] = wrong[55, 55] = wrong[-1] = True
    assert errors_by_size(truth, wrong).tolist() == [[10, 0, 100, 0, 9790], [5, 0, 1, 0, 3]]

    lower_half = np.indices(truth.shape)[0] >= 55
    assert errors_by_size(truth, wrong, lower_half)[:, 2].tolist() == [50, 1]
    assert errors_by_size(truth, wrong, image_pixels=10**6).tolist()[0] == [110, 0, 9790, 0, 0]


def test_shapes_are_the_segments_of_sixteen_pixels_that_differ_from_any_prelabel():
    labels = np.zeros((40, 40), np.uint8)
    labels[2:6, 2:6], labels[10:13, 10:15], labels[20:30, 20:30] = 1, 1, 255
    assert count_shapes(labels) == 2
    corrected = labels.copy()
    corrected[30:36, 2:8], corrected[2:6, 6] = 2, 1
    assert count_shapes(corrected, labels) == 1 and count_shapes(labels, labels) == 0
