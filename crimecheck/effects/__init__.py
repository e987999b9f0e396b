"""Generic ways in which real data depart from a model, for those who have only one model.

`catalogue` lists the effects, with the unit of each dose. `signal` applies them to a generator's
output, along the `axes` of the data, and `noise` changes the errors without changing their
variance.
"""
