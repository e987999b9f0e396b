"""The audit of a scenario.

`audit.py` starts an `Inquiry`, which watches the generator and a few fits (`probes`, `trace`) and
then asks four questions.

1. What do the two sides share? `sharing`, `operators`.
2. Was the solver given the truth? `leaks` (`resemblance`, `derived`), `ignored_data`,
`side_channels`. 3. How large is δ, the generator's data less the model's? `forward`, `mismatch`,
`simulators`. 4. If δ is not nil, has it earned a pass? `burden` holds it to three things: it is
systematic
   (`rounding`, `constants`, `experiments`, `seeded_draws`, `stored_draws`, `stored_runs`,
   `noise_off`, `approximations`), it reaches the solver (`reach`), and it was measured on the
   model that the solver uses (`claim`, with evidence from `provenance`, `trials`, `round_trips`,
   `roughness` and `bias`).
"""
