"""The tape drops copies of arrays when they are too many. The verdict does not notice."""

import pytest

from crimecheck.tracing.record import recorder


@pytest.mark.parametrize(
    "bulk", ["image > 0", "image.astype('U8')", "image.astype('M8[s]')", "image"]
)
def test_arrays_of_any_type_can_be_dropped(bulk, audit, monkeypatch):
    monkeypatch.setattr(recorder, "_KEPT_BYTES", 2**20)
    found = audit(
        "image = np.arange(9000)\n"
        f"for turn in range(130): kept = {bulk}\n"
        "y = 2 * t + 1 + rng.normal(0, 0.1, 50)\n"
        "print(np.polyfit(t, y, 1) - [2, 1])"
    )
    assert found[0].verdict == "equivalent"
