"""Making replicates and calling solvers on them, here or in workers.

A `study.Study` is a scenario with a seed, and holds the steps that each replicate goes through:

1. `simulation` draws its truth and calls the generator, with every source of randomness seeded
   (`hidden_randomness`). It also finds out whether the generator is random; `needs` says what an
   analysis then cannot do.
2. `replicates` adds the noise, and hands over a `Batch`.
3. `fitting` calls the solver and reads its answers, while `design_guard` undoes what it does to x.

`workers` shares spans of replicates among `lanes`, which are processes here or on a Dask cluster.
A study travels there once, as a `parcel`.
"""
