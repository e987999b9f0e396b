"""Fits the data sets of `crimecheck export examples/decay.py exam`, as any language could."""

import numpy as np
from scipy.optimize import curve_fit


def one_pool(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


x = np.loadtxt("exam/x.csv")
rows = []
for replicate, y in enumerate(np.loadtxt("exam/y.csv", delimiter=","), start=1):
    values, covariance = curve_fit(one_pool, x, y)
    rows.append([replicate, *values, *np.sqrt(np.diag(covariance)), x.size - 2])

header = "replicate,amplitude,rate,amplitude_se,rate_se,df"
np.savetxt("exam/estimates.csv", rows, fmt="%.17g", delimiter=",", header=header, comments="")
