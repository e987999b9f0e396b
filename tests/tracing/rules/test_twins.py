"""Scripts that differ in one place, and whose verdicts differ for that reason."""

import re
from pathlib import Path

import pytest

_, *PARTS = Path(__file__).with_name("twin_scripts.txt").read_text("utf-8").split("=== ")
TWINS = {part.split()[0]: (part.split()[1:3], part.split("\n", 1)[1]) for part in PARTS}


@pytest.mark.parametrize("name", TWINS)
def test_each_twin_gets_its_own_verdict(name, audit):
    verdicts, source = TWINS[name]
    versions = (re.sub("«(.*?)¦(.*?)»", choice, source) for choice in (r"\1", r"\2"))
    assert [audit(version)[0].verdict for version in versions] == verdicts
