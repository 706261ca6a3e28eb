"""What bad vendors cost a campaign whose owner does nothing: generated scenes, the tiny model.

python benchmarks/vendors.py [--seeds 3] [--budget USD] [--json]
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.support.five_vendors import BAD, BUDGET, erring, generate, honest, play

TEAMS = {
    "honest": [honest],
    "five": [honest, *BAD],
    "erring": [erring],
    "five-erring": [erring, *BAD],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=BUDGET)
    parser.add_argument("--teams", nargs="+", choices=TEAMS, default=[*TEAMS])
    parser.add_argument("--json", action="store_true")
    given, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        scenes = generate(Path(name, "scenes"))
        for seed in range(given.seeds):
            for team in given.teams:
                folder = Path(name, f"{team}-{seed}")
                outcome = play(folder, scenes, TEAMS[team], given.budget, seed)
                results.append({"team": team, "seed": seed} | asdict(outcome))
                if not given.json:
                    print(
                        json.dumps(json.loads(json.dumps(results[-1]), parse_float=_short)),
                        flush=True,
                    )
    if given.json:
        print(json.dumps(results))


def _short(number):
    return round(float(number), 3)


if __name__ == "__main__":
    main()
