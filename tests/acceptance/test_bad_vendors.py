"""Four bad vendors beside an honest one do little harm, though the owner does nothing."""

import pytest

from tests.support.five_vendors import BAD, BUDGET, generate, honest, play


@pytest.mark.long
def test_bad_vendors_are_named_early_earn_little_and_leave_the_model_as_good(tmp_path):
    scenes = generate(tmp_path / "scenes")
    alone = play(tmp_path / "alone", scenes, [honest], BUDGET)
    mixed = play(tmp_path / "mixed", scenes, [honest, *BAD], BUDGET)

    print(f"{alone}\n{mixed}")
    bad = {way.__name__ for way in BAD}
    assert not alone.named_in
    assert set(mixed.named_in) == set(mixed.suspended_in) == bad
    assert max(mixed.named_in.values()) <= 2
    assert sum(mixed.shares[name] for name in bad) < 0.1
    assert 0.9 <= sum(mixed.shares.values()) <= 1
    assert mixed.miou > alone.miou - 2
