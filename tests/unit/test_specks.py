import numpy as np

from cereals_common.geometry.specks import without_specks


def test_specks_take_the_class_around_them_and_a_thin_line_stays():
    clean = np.zeros((20, 30), np.uint8)
    clean[:, 15:], clean[10] = 1, 2
    speckled = clean.copy()
    speckled[2:4, 2:5], speckled[16, 25] = 1, 2

    assert np.array_equal(without_specks(speckled), clean)
    assert np.array_equal(without_specks(clean[:3, 14:16]), clean[:3, 14:16])
