"""What a discrepancy δ = generator − model does to an estimate, from one fit and no run.

`noise_free.py` makes that fit, and `local.py` makes the model linear about the truth. From those,
`geometry.py` splits δ into what the parameters absorb and what the residuals keep, in the metric of
`yardstick.py`; `least_squares.py` and `forecast.py` predict spread and coverage; and
`identifiability.py` finds other values that fit as well. `anatomy.py` puts them together.
"""
