"""The audit of a scenario.

`audit.py` starts an `Inquiry`, which watches the generator and a few fits (`probes`, `trace`) and
then asks four questions.

- What do the two sides share? `sharing`, `operators`.
- Was the solver given the truth? `leaks`, `resemblance`, `derived`, `ignored_data`,
  `side_channels`.
- How large is δ, the generator's data less the model's? `forward`, `mismatch`, `simulators`.
- If δ is not nil, has it earned a pass? `burden` holds it to three things.

  - It is systematic: `rounding`, `constants`, `experiments`, `seeded_draws`, `stored_draws`,
    `stored_runs`, `noise_off`, `approximations`.
  - It reaches the solver: `reach`.
  - It was measured on the model that the solver uses: `claim`, with evidence from `provenance`,
    `trials`, `round_trips`, `roughness` and `bias`.
"""
