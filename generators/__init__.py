"""Nature: high-fidelity forward models. They share no code with the solvers.

Each is `generator(x, **truth)`, and gives noise-free data. Its further keywords are doses of
physics that the solver's model leaves out; a file in `scenarios` binds them to its knobs. Where the
physics is the same on both sides, the numerical method differs, so that their errors cannot cancel.
"""
