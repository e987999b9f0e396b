"""The answers of other libraries, each turned into one of a few plain forms.

`core/readings.py` hands over whatever a solver returned. `fits` knows the results of optimisers
and regressions, and `labelled` knows containers whose entries have names. Each gives back an
`Estimate`, or one of the `forms` if names or degrees of freedom have yet to be supplied. `numbers`
strips tensors and units. A result is known by its attributes, so none of these libraries is needed.
"""
