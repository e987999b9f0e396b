"""Questions put to stored runs: has a solver got worse, and does a store tell the truth?

`compare` takes pairs of runs from `compare_pairs`, each a `compare_sides.Side`. It measures the
change in each score (`compare_scores`), calls each change better, same, worse or undecided
(`compare_calls`), and gives a `compare_result.Comparison`.

`verify` takes each run through three checks: that its numbers agree with each other
(`verify_numbers`), that its code is the code at hand (`verify_code`), and that this code gives its
numbers and its verdict again (`verify_replay`). They fill in a `verify_result.Verification`.
"""
