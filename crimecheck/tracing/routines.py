"""What known library calls do, by their documented names.

Only operators and the functions of libraries are looked up here. A function of the user's has no
name on the tape, and is judged by the operations inside it.
"""

import re

PLOTTING = ("matplotlib", "mpl_toolkits", "seaborn", "plotly", "bokeh", "corner", "pylab", "arviz")

# The result takes nothing from the argument but its shape.
SHAPE_ONLY = frozenset({"zeros_like", "ones_like", "empty_like", "shape", "size", "ndim"})

# The same numbers, or some of them, in another arrangement or type.
RESHAPING = frozenset(
    {
        *("ravel", "reshape", "flatten", "copy", "astype", "asarray", "array", "squeeze", "float"),
        *("item", "attribute", "transpose", "to_numpy", "tolist", "list", "tuple", "tile"),
        *("atleast_1d", "atleast_2d", "from_numpy", "tensor", "as_tensor", "numpy", "detach"),
        *("clone", "cpu", "double", "view", "unsqueeze", "device_put", "ascontiguousarray"),
        *("matrix", "asmatrix", "mat"),
    }
)
JOINING = frozenset({"concatenate", "hstack", "vstack", "append", "cat"})
STACKING = frozenset({"column_stack", "stack", "vstack", "hstack", "DataFrame", "dict", "zip"})

AXES = frozenset({"linspace", "arange", "logspace", "geomspace", "mgrid", "indices"})
GRIDS = AXES | {"zeros", "ones", "full", "empty", "eye"}

LOADING = frozenset(
    {"loadtxt", "genfromtxt", "load", "fromfile", "read_csv", "read_table", "read_excel"}
    | {"loadmat", "read_fwf", "read_json", "read_parquet", "read_hdf", "read_pickle", "recfromtxt"}
    | {
        "imread",
        "read_image",
        "fromstring",
        "frombuffer",
        "getdata",
        "open_dataset",
        "load_dataset",
    }
)

ARITHMETIC = frozenset({"add", "sub", "mul", "truediv", "pow", "matmul"})
ORDERING = frozenset({"lt", "le", "gt", "ge"})
COMPARING = ORDERING | {"sub", "truediv", "eq"}
ROUNDING = frozenset({"round", "around", "rint"})
CUTTING = ROUNDING | {"astype", "floor", "ceil", "trunc"}
FLOORING = frozenset({"maximum", "fmax", "clip", "clamp", "where", "store"})

APPLYING = frozenset({"matmul", "dot", "einsum", "tensordot"})
FOURIER = frozenset({"fft", "fft2", "fftn", "rfft", "rfft2", "rfftn", "fftshift", "ifftshift"})
INVERSE_FOURIER = frozenset({"ifft", "ifft2", "ifftn", "irfft", "irfft2", "irfftn"})
SUMMING = frozenset({"sum", "mean", "trapz", "trapezoid", "simps", "simpson", "nansum", "einsum"})
INTEGRATING = frozenset({"cumsum", "odeint", "solve_ivp"})

REGRESSIONS = frozenset({"fit", "linear_regression"})
SMOOTHING = frozenset(
    {"lowess", "splrep", "UnivariateSpline", "LSQUnivariateSpline"}
    | {"make_smoothing_spline", "make_splrep", "make_lsq_spline"}
)
WEIGHTS = ("w", "weights", "sample_weight", "sigma")  # keywords of regressions and fits
SOLVING = frozenset(
    {
        *("solve", "lstsq", "pinv", "pinvh", "inv", "svd", "nnls", "lsq_linear", "polyfit"),
        *("spsolve", "lsqr", "lsmr", "cg", "gmres", "lgmres", "bicg", "bicgstab", "minres"),
        *("solve_triangular", "solve_banded", "solveh_banded", "cho_solve", "lu_solve", "splu"),
        *("solve_toeplitz", "solve_circulant", "deconvolve", "linregress", "theilslopes"),
        *("inverse", "pinverse", "cholesky_solve", "spsolve_triangular", "qmr", "cgs", "gcrotmk"),
        *("chebfit", "legfit", "leastsq", "least_squares", "minimize", "linprog"),
    }
)

# These pick one of many by its score. So, in effect, do `min`, `max` and a likelihood's `exp`.
CHOOSING = frozenset(
    {"argmin", "argmax", "nanargmin", "nanargmax", "idxmin", "idxmax", "argsort", "sorted"}
)
SELECTING = CHOOSING | {"min", "max", "argwhere", "exp"}

# What is done to a difference in order to score it or to show it.
SCORING = frozenset(
    {"abs", "absolute", "fabs", "norm", "pow", "square", "max", "mean", "std", "print", "shown"}
    | {"amax", "median", "nanmax", "nanmean", "nanmedian", "nanstd"}
)

_CONVOLVING = re.compile(r"(^|_)(conv(\dd)?|\w*convolve\w*|correlate\w*)($|_)")
_FILTERING = re.compile(r"(^|_)(i?r?fft\w*|l?filter(\dd)?|\w*filt)($|_)")
_INTERPOLATING = re.compile(r"interp|spline|splrep|resample|resize|griddata|zoom", re.IGNORECASE)


def interpolates(name: str) -> bool:
    return bool(_INTERPOLATING.search(name))


def convolves(name: str) -> bool:
    return bool(_CONVOLVING.search(name))


def combines_points(name: str) -> bool:
    """Whether one output depends on several inputs, as in a convolution or a matrix product."""
    known = name in APPLYING or name in INTEGRATING or name in SOLVING
    return known or convolves(name) or bool(_FILTERING.search(name))
