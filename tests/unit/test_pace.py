import pytest

from cereals_common.tasks.effort import Effort
from cereals_common.tasks.pace import CENTRAL, fit_pace

SHEET, DRAWING = Effort(answers=10), Effort(tasks=1, shapes=3, clicks=26)


def test_drawing_is_timed_by_its_clicks_or_by_its_masks_and_questions_alike_in_both():
    assert CENTRAL.by_hand(DRAWING + SHEET) == pytest.approx(5 + 3 * 2 + 26 * 1.5 + 21)
    assert CENTRAL.assisted(DRAWING + SHEET) == pytest.approx(5 + 3 * 2 + 2 * 14 + 21)


def test_a_projects_pace_follows_its_reports_but_not_a_break_or_too_few():
    sheets = [(SHEET, seconds) for seconds in (58, 60, 60, 63, 3600)]

    answering = fit_pace([*sheets, (DRAWING, 900)])
    both = fit_pace([*sheets, *[(DRAWING, 25)] * 5])

    assert (answering.answer, answering.click) == pytest.approx((6, 1.5))
    assert (both.answer, both.click, both.task) == pytest.approx((6, 0.75, 2.5))
    assert fit_pace([(SHEET, 0)] * 9) == CENTRAL
