"""A C program on both sides: one drops a ball through air, and the other fits it as in a vacuum.

It needs a C compiler. Try: crimecheck run examples/simulators/falling.py --set drag=0.002
"""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import crimecheck as cc

BUILD = tempfile.TemporaryDirectory()  # a real project would use its own build's folder


@functools.cache
def compiled(name):
    program, source = Path(BUILD.name) / name, Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-O2", "-o", program, source, "-lm"], check=True)
    return program


def vacuum(time, gravity):
    return gravity * time**2 / 2


@cc.register("falling/drag", ranges={"drag": (0.0, 0.01)}, replicates=300)
def falling(drag=0.001, sigma=0.01):
    """The air slows the ball by `drag` times the square of its speed."""
    return cc.Scenario(
        truth={"gravity": 9.81},
        x=np.linspace(0.1, 1.0, 10),
        generator=cc.Program([compiled("fall"), "{gravity}", drag, "{x}"], timeout=10),
        noise=cc.noise.Gaussian(sigma),
        solver=cc.Program([compiled("fit_gravity"), sigma], stdin="{xy}", timeout=10),
        model=vacuum,
    )
