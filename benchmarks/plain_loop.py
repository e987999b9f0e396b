"""`cc.run` against a plain loop, on many more drawn studies than the tests have time for.

python benchmarks/plain_loop.py [--quick]
"""

import sys
import warnings
from pathlib import Path

from hypothesis import HealthCheck, given, seed, settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "scoring"))

from test_plain_loop import check, studies

EXAMPLES = 60 if "--quick" in sys.argv else 300
JOBS = (1,) * 19 + (2,)  # starting workers takes ten times as long as a study

tried, disagreed = [], []


@seed(0)
@settings(
    max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(studies(JOBS))
def compare(drawn):
    tried.append(drawn)
    try:
        with warnings.catch_warnings(action="ignore"):
            check(drawn)
    except AssertionError as error:
        disagreed.append(drawn)
        print(drawn, error, file=sys.stderr)


def main():
    compare()
    print("| figure | measured |\n|---|---|")
    print(f"| drawn studies that disagree with a plain loop | {len(disagreed)} of {len(tried)} |")


if __name__ == "__main__":
    main()
