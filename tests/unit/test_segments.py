import numpy as np

from cereals_common.geometry.segments import count_segments, errors_by_size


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
