"""More sweeps of SART win on data from its own projector, and come last on honest data."""

from functools import partial

import numpy as np
from skimage.data import shepp_logan_phantom
from skimage.metrics import structural_similarity
from skimage.transform import downscale_local_mean as binned
from skimage.transform import iradon, iradon_sart, radon, resize

import crimecheck as cc


def sart(angles, sinogram, sweeps):
    image = None
    for _ in range(sweeps):
        image = iradon_sart(sinogram, angles, image)
    return {"image": image}


solvers = {f"SART ×{sweeps}": partial(sart, sweeps=sweeps) for sweeps in (2, 4)}
solvers["FBP"] = lambda angles, sinogram: {"image": iradon(sinogram, angles)}
scenario = cc.Scenario(
    name="head phantom",
    truth={"image": resize(shepp_logan_phantom(), (195, 195))},
    estimand=lambda image: {"image": binned(image, 3)},  # 65 pixels: odd, so the centres agree
    x=np.linspace(0, 180, 60, endpoint=False),
    generator=lambda angles, image: binned(radon(image, angles), (3, 1)) / 3,  # 3 rays a detector
    model=lambda angles, image: radon(image, angles),
    noise=cc.noise.Gaussian(0.02),
    solver=solvers["FBP"],
    metrics={"ssim": structural_similarity},
)

if __name__ == "__main__":
    ranked = cc.benchmark(scenario, solvers, replicates=10, rank_by="ssim")
    print(ranked)
    cc.report("sart_or_fbp.html", ranked)
