"""Descents on a field whose model is typed in the loop."""

import numpy as np
import pytest

STUDY = """
truth, widths = np.exp(-(t - 2) ** 2 / 0.3), np.fft.fftfreq(50) ** 2
y = np.fft.ifft(np.exp(-{blur} * widths) * np.fft.fft(truth**2)).real + rng.normal(0, 1e-3, 50)
x, transfer = np.full(50, 0.5), np.exp(-60 * widths)
for _ in range(150):
    left = np.fft.ifft(transfer * np.fft.fft(x**2)).real - y
    x = x - 0.4 * x * np.fft.ifft(transfer * np.fft.fft({misfit})).real
print(np.linalg.norm(x - truth))
"""


def test_its_own_data_convict(audit_by):
    assert audit_by("field-loop", STUDY.format(blur=60, misfit="left")).verdict == "equivalent"


def test_another_blur_passes_with_the_size_of_its_difference(audit_by):
    found = audit_by("field-loop", STUDY.format(blur=90, misfit="left"))
    spectrum = np.fft.fft(np.exp(-2 * (np.linspace(0, 5, 50) - 2) ** 2 / 0.3))
    theirs, ours = (np.exp(-blur * np.fft.fftfreq(50) ** 2) * spectrum for blur in (90, 60))
    by_parseval = np.linalg.norm(theirs - ours) / np.linalg.norm(theirs[1:])
    assert found.verdict == "independent"
    assert found.evidence.mismatch.relative == pytest.approx(by_parseval)


def test_a_misfit_that_is_only_logged_convicts_no_one(audit_by):
    source = STUDY.format(blur=60, misfit="x * x - y")
    assert audit_by("field-loop", source).verdict not in ("crime", "equivalent")
