import numpy as np
import pytest

from crimecheck.detection.evidence import Evidence, Mismatch
from crimecheck.detection.judge import judge
from crimecheck.tracing import criteria


@pytest.mark.parametrize(
    ("relative", "distance", "same"),
    [
        (1e-7, None, True),
        (1e-7, 200.0, False),
        (1e-14, 200.0, True),
        (1e-4, 0.05, True),
        (1e-4, 0.5, False),
        (1e-2, 0.05, False),
    ],
)
def test_the_same_numbers_are_close_and_unresolved(relative, distance, same):
    assert criteria.same_numbers(relative, distance) == same


def test_single_precision_is_known_after_a_cast_back_and_counts_are_not_taken_for_it():
    curve = np.exp(-np.linspace(0, 3, 20))
    assert criteria.precision_of(curve.astype("f4").astype(float)) == criteria.SINGLE_PRECISION
    assert criteria.precision_of(curve) == np.finfo(float).eps
    assert criteria.precision_of(np.round(1e6 * curve)) == np.finfo(float).eps


def test_an_inferred_agreement_convicts_and_prints_no_figure():
    audit = judge(Evidence("study", inferred="one family drew and fitted the sample"))
    assert (audit.verdict, audit.to_dict()["relative"]) == ("equivalent", None)
    assert not any(map(str.isdigit, audit.findings[0].message))


def test_a_doubt_keeps_back_a_pass_but_not_a_conviction():
    def verdict(relative, *doubts):
        evidence = Evidence("study", mismatch=Mismatch(relative), separate=True, doubts=[*doubts])
        return judge(evidence).verdict

    assert verdict(0.1) == "independent"
    assert verdict(0.1, "Not shown.") == "unknown"
    assert verdict(0.0, "Not shown.") == "equivalent"
