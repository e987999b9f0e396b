"""Questions about a finished tape. Nothing here gives a verdict.

`history` is the way in: it holds the nodes of one run in order, with the spans (calls and loops)
that they lie in. The tape can be computed again (`replay`), which is how the other questions get
numbers for answers:

    noise, origins, tables  which draws are noise; whether data were simulated, typed or read
    measurements            readings that were worked on, and `weighted_readings`
    links, arrival          an array that was put away and read back; data that are bent on the way
    carriers                what really changes with a truth
    meetings, routes        where a result was set against what may be its truth; the way between
    steering, steps         which spans and nodes could be solvers, and which inputs their data
    fits, models, compiled  the solver's forward model as a function, from `fitted_data` and
                            `predictions`; `mistaken_fits` and `partial_models` doubt that reading
    best_fit, minima, bias  how near that model can come to the noise-free data, by `refitting`
    matching, operators     the same as a matrix or a kernel, in the `linear_` files and `truths`
    outcomes, later_stages  whether what a study judges is the result of this inversion alone
    orbits, estimators      the true states of a simulation, and the filter that follows them:
                            its `state_maps`, its `readings`, its `innovations`
    laws, objectives        the law of a sample, and whether a solver's objective is its density
    formulas, direction     whether data are a closed form; whether a routine goes forwards or back
    nonlinearities          the kinds of step in a formula, which a network or a smoother may lack
    curves                  a fit as a black box, with its `curve_controls` and `curve_misfits`
    naming, lines           a node as the script's own `name@line`; the study's own lines
    outline, descent        the script's variables, and its `likely_data` among them

What a rule learns from these goes into an `Inversion`.
"""
