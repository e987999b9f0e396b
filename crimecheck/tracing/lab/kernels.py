"""The usual ways to apply a kernel, a transfer function or a mask that is only named.

The name does not say how the script treats the edges, or where the kernel's origin lies. So each
convention is a form of its own, and the parent keeps the one that is nearest to the data.
"""

from __future__ import annotations

import sys
from typing import Any

from crimecheck.tracing.query.operators import EDGES, whole_convolution, windows_of

_ORIGINS = ("middle", "after the middle", "start")
KERNEL_FORMS = (
    *(f"convolve(p, M, {edge!r}, {origin!r})" for edge in EDGES for origin in _ORIGINS),
    *("convolve(p, M, 'full')", "convolve(p, M, 'valid')"),
    *("filtered(p, M)", "filtered(p, M, centred=True)", "masked(p, M)"),
)


def convolve(field: Any, kernel: Any, edge: str, origin: str = "") -> Any:
    """With an `origin` the result has the field's shape. Without, `edge` is "full" or "valid"."""
    numpy = sys.modules["numpy"]
    field, kernel = numpy.squeeze(field), numpy.squeeze(kernel)
    if field.ndim != kernel.ndim or not kernel.ndim:
        raise ValueError("the kernel does not have the field's axes")
    whole = whole_convolution(kernel, field, edge if origin else "constant")
    whole = whole if numpy.iscomplexobj(field) or numpy.iscomplexobj(kernel) else whole.real
    return whole[windows_of(kernel, field)[origin or edge]]


def filtered(field: Any, transfer: Any, centred: bool = False) -> Any:
    """A transfer function with the field's shape, or with that of its one-sided spectrum."""
    numpy = sys.modules["numpy"]
    fft, field, transfer = numpy.fft, numpy.squeeze(field), numpy.squeeze(transfer)
    if transfer.shape != field.shape:
        return fft.irfftn(masked(fft.rfftn(field), transfer), field.shape, range(field.ndim))
    whole = fft.ifftn(fft.fftn(field) * (fft.ifftshift(transfer) if centred else transfer))
    return whole if numpy.iscomplexobj(field) else whole.real


def masked(field: Any, mask: Any) -> Any:
    """Point by point. NumPy alone would also spread a row over a matrix."""
    return field * mask.reshape(field.shape)
