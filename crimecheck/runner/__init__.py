"""A run: many replicates of one study, scored.

`run` is the way in. It has `replicates` fit and score chunks, here or in workers; `gathering` joins
them, and `result` holds what comes back. `same_solver` checks a worker against this process. On
request, `variance` gives smaller Monte Carlo errors, `stored` keeps and resumes the run, `holdout`
moves it to unseen truths, and `expectations` holds it to its limits.
"""
