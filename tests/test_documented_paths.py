"""The manual names these by their whole path, so no move may break them."""

import pkgutil

import pytest

PATHS = [
    "crimecheck.reporting.discrepancy:write_report",
    "crimecheck.reporting.sbc:ecdf_figure",
    "crimecheck.scenarios.ring_measured:anchor_ring",
    "crimecheck.solvers.marquardt:minimise",
    "crimecheck.solvers.fields.prior:exponential_covariance",
    "crimecheck.solvers.models.blur:kernel_matrix",
    "crimecheck.solvers.models.tomography:projector",
]


@pytest.mark.parametrize("path", PATHS)
def test_a_documented_path_leads_to_a_function(path):
    assert callable(pkgutil.resolve_name(path))
