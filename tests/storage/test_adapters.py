"""External programs, stored pairs and kept reconstructions, in a store."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import crimecheck as cc
from crimecheck.core.program import Program
from crimecheck.core.stored_simulations import StoredSimulations


@pytest.fixture(autouse=True)
def author(tmp_path, monkeypatch):
    (tmp_path / "author").mkdir()
    monkeypatch.chdir(tmp_path / "author")


def as_reviewer(monkeypatch):
    shutil.copytree(".", "../reviewer")
    monkeypatch.chdir("../reviewer")
    shutil.rmtree("../author")


def flat(x, mean):
    return np.full(4, mean)


def external():
    return cc.Scenario(
        truth={"mean": 1.0},
        x=None,
        generator=lambda x, mean: mean + np.array([0, 0.3, -0.3, 0]),
        noise=cc.noise.Gaussian(0.1),
        solver=Program(["./first", "{y}"]),
        model=flat,
    )


@pytest.mark.skipif(not shutil.which("head"), reason="needs a POSIX shell")
def test_a_rebuilt_program_makes_a_new_run_even_if_it_answers_alike(monkeypatch):
    program = Path("first")
    program.write_text('#!/bin/sh\nhead -n 1 "$1"\n')
    program.chmod(0o755)
    cc.run(external, 6, store="runs.db")
    assert cc.run(external, 6, store="runs.db").reused == 6
    program.write_text(program.read_text() + "# rebuilt\n")
    assert cc.run(external, 6, store="runs.db").reused == 0
    as_reviewer(monkeypatch)
    assert cc.verify("runs.db", external).ok
    program.write_text(program.read_text() + "# edited\n")
    assert "first" in dict(cc.verify("runs.db", external).runs[-1].problems)["changed"]


def from_pairs():
    runs = StoredSimulations("pairs.npz", truth="mean", data="y")
    return cc.Scenario(
        truth=runs.truths,
        x=None,
        generator=runs,
        noise=None,
        solver=lambda x, y: {"mean": y.mean()},
        model=flat,
    )


def test_one_changed_pair_among_many_makes_a_new_run(monkeypatch):
    means = np.linspace(1, 2, 200)
    data = means[:, None] + np.random.default_rng(0).normal(0, 0.1, (200, 4))
    np.savez("pairs.npz", mean=means, y=data)
    cc.run(from_pairs, 100, store="runs.db")
    assert cc.run(from_pairs, 200, store="runs.db").reused == 100
    data[77, 0] += 1e-3
    np.savez("pairs.npz", mean=means, y=data)
    assert cc.run(from_pairs, 200, store="runs.db").reused == 0
    assert cc.compare("runs.db").ok
    as_reviewer(monkeypatch)
    assert cc.verify("runs.db", from_pairs).ok


def image():
    return cc.Scenario(
        truth={"image": np.arange(20.0).reshape(4, 5)},
        x=None,
        generator=lambda x, image: image,
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: {"image": y},
    )


def test_kept_reconstructions_come_back_and_are_never_taken_from_a_run_without_them():
    cc.run(image, 10, store="runs.db")
    assert cc.run(image, 10, store="runs.db", keep_fields=True).reused == 0
    longer = cc.run(image, 15, store="runs.db", keep_fields=True)
    plain = cc.run(image, 15, keep_fields=True)
    assert longer.reused == 10
    np.testing.assert_array_equal(longer.outcomes.kept["image"], plain.outcomes.kept["image"])
    assert cc.verify("runs.db", image).ok
