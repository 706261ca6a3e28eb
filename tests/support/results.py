"""A simulation's results, small enough to work the report's figures out by hand."""

from PIL import Image

from cereals_common.experiments import curves
from cereals_common.experiments import results as records
from cereals_common.geometry.regions import Region

PICKED = Region(10, 20, 30, 50)


def run_of(seed, *points, scored=True):
    """From each round's share of the clicks and its mIoU."""
    rounds = [
        records.RoundResult(
            number=number,
            region_size=20,
            scored=scored and number > 1,
            picks=[records.BoughtRegion(image_id=1, region=PICKED, predicted_clicks=10, clicks=12)],
            spent=0,
            clicks=clicks,
            pixels=clicks / 2,
            quality=records.ValidationScore(miou=miou, iou=(miou, None)),
            maps=(),
        )
        for number, (clicks, miou) in enumerate(points, 1)
    ]
    return records.Run(seed=seed, rounds=rounds, ended="the last round asked for")


def write_results(out, name="streets", simulated_clicks=True, **runs):
    """Full supervision gives 0.8, so the level is 0.76."""
    runs = runs or {
        "clever": [run_of(0, (0.01, 0.6), (0.05, 0.8)), run_of(1, (0.01, 0.4), (0.05, 0.8))],
        "random": [run_of(0, (0.01, 0.3), (0.03, 0.5), scored=False)],
    }
    out.mkdir(exist_ok=True)
    Image.new("RGB", (64, 48), "teal").save(out / "photo.jpg")
    Image.linear_gradient("L").resize((16, 12)).save(out / "map.png")
    files = {"image": "photo.jpg", "information": "map.png", "clicks": "map.png"}
    picture = records.ExampleImage(name=name, round=2, size_hw=(48, 64), picks=[PICKED], **files)
    means = {key: curves.mean_curve([curves.curve_of(r.rounds) for r in runs[key]]) for key in runs}
    budgets, outcomes = curves.common_budgets([*means.values()]), {}
    for key, curve in means.items():
        crossed = curves.crossing(curve, 0.76)
        outcomes[key] = records.StrategyResult(
            c95=crossed and crossed.clicks,
            p95=crossed and crossed.pixels,
            mean_miou=budgets and curves.mean_miou(curve, budgets),
            curve=curve,
            runs=runs[key],
            pictures=[picture] if key == "clever" else [],
        )
    results = records.SimulationResults(
        dataset=name,
        classes=("road", name),
        images=100,
        clicks=10_000,
        pixels=10**6,
        simulated_clicks=simulated_clicks,
        full_miou=0.8,
        full_iou=(0.8, None),
        budgets=budgets,
        strategies=outcomes,
    )
    (out / records.RESULTS_FILE).write_text(results.model_dump_json())
