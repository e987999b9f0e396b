"""Scenarios from measured data, and a verdict on the fit that was made of them.

`api` has the solver fit the data (`fitting`). `misfit` then parts the residuals into a smooth
pattern and the rest, from which `noise` learns a noise model. `extras` fits the data again with
each kind of physics that the user names, `generic` does so with the generic effects, and `rivals`
ranks those fits. All of that is held as `findings`. `verdict` judges a few figures taken from them,
`text` puts them into words and tables, and `result` is what the user gets.
"""
