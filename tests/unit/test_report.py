import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup
from PIL import Image

from cereals_common.experiments.report import write_report
from cereals_common.geometry.regions import Region
from cereals_common.report import figures, plots
from cereals_common.report.overlays import View, heat_png
from tests.support.results import run_of, write_results


def report(out, *arguments, **options):
    write_results(out, **options)
    html = write_report(out, *arguments).read_text()
    return html, " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", html, flags=re.S).split())


def test_results_without_seconds_still_make_a_report(tmp_path):
    write_results(tmp_path)
    stored = json.loads((tmp_path / "results.json").read_text())
    new = {"errors", "t95", "t99", "paces", "validation_seconds", "effort", "seconds", "answers"}
    old = json.loads(
        json.dumps(stored), object_hook=lambda d: {k: v for k, v in d.items() if k not in new}
    )
    (tmp_path / "results.json").write_text(json.dumps(old))

    html = write_report(tmp_path).read_text()

    assert "4.03%" in html and "minutes" not in html


def test_report_gives_the_crossings_of_the_mean_and_of_each_seed(tmp_path):
    _, page = report(tmp_path)
    # The mean rises from 0.5 to 0.8 between 1% and 5%, so it meets 0.76 at 1% × 5 ^ (26 / 30).
    assert re.search(r"clever 4.03% 2.02% [\d.]+% 403 3.62% \(the last .*?\) 4.26%", page)
    assert "random not reached by 3%" in page


def test_a_short_simulation_gives_the_reason_for_each_missing_figure(tmp_path):
    mixed = [run_of(0, (0.2, 0.5), (0.3, 0.78)), run_of(1, (0.2, 0.5), (0.3, 0.6))]
    _, page = report(tmp_path, early=[run_of(0, (0.01, 0.79))], mixed=mixed)
    assert "early at most 1% at most 0.5% – at most 100 at most 1%" in page
    assert "mixed not reached by 30% in the mean of the seeds" in page
    assert "There is no mean mIoU, since" in page


def test_classes_are_compared_at_the_budget_that_all_strategies_reached(tmp_path):
    _, page = report(tmp_path)
    assert "At 3% of" in page and "road 65.0% 50.0% 80.0% streets – – –" in page


def test_only_regions_that_a_model_priced_judge_its_prices(tmp_path):
    _, page = report(tmp_path)
    assert re.findall(r"(\w+) (\d+) regions: (\d+) clicks predicted, (\d+)", page) == [
        ("clever", "2", "20", "24")
    ]


def test_the_band_spans_the_lowest_and_the_highest_seed(tmp_path):
    runs = [run_of(0, (0.01, 0.6), (0.1, 0.8)), run_of(1, (0.01, 0.4), (0.1, 0.7))]
    html, _ = report(tmp_path, only=runs)
    assert '<polygon points="0.0,100.0 100.0,25.0 100.0,0.0 0.0,50.0"/>' in html


@pytest.mark.parametrize("simulated", [True, False])
def test_simulated_clicks_are_marked_as_such(tmp_path, simulated):
    _, page = report(tmp_path, simulated_clicks=simulated)
    assert ("simulated" in page) == ("mIoU against simulated clicks" in page) == simulated


@pytest.mark.parametrize("points", [[], [(0.5, 0.8)], [(0.1, 0), (1, 0)]])
def test_runs_that_make_no_curve_are_still_reported(tmp_path, points):
    html, page = report(tmp_path, [Markup("<h2>More</h2>")], only=[run_of(0, *points)])
    assert "only" in page and "<h2>More</h2>" in html and not re.search(r"\b(nan|inf)\b", html)


@given(st.lists(st.floats(1e-6, 1e12), min_size=1, max_size=4))
def test_axes_hold_their_values_between_a_few_ticks(values):
    for axis in (plots.linear("", values), plots.logarithmic("", values, figures.compact)):
        assert all(0 <= axis.place(value) <= 100 for value in values)
    assert 2 <= len(plots.linear("", values).ticks) <= 7


def test_large_numbers_are_written_short():
    assert [*map(figures.compact, (0.25, 950, 12_540, 999_999))] == ["0.25", "950", "12.5k", "1M"]


def test_a_view_is_a_square_around_its_regions_that_stays_in_the_image():
    assert View.around([Region(40, 40, 50, 45)], (100, 100), 9).box == Region(37, 34, 53, 50)
    assert View.around([Region(0, 90, 10, 100)], (12, 100), 9).box == Region(0, 84, 12, 100)


def test_a_constant_map_is_dark_and_a_large_one_is_reduced():
    shown = np.asarray(Image.open(io.BytesIO(heat_png(np.ones((300, 3000)), side=100))))
    assert shown.shape == (10, 100, 3) and shown.max() < 10
