"""The records and numerical tools that every other layer uses.

A `scenario` comes from the user, through the `registry` or a command's `targets`. Its truths are
drawn (`truths`, `seeds`) and its data laid out flat (`layout`). What a solver returns is read
(`readings`, `answers/`) into an `estimate`, and scored into `outcomes`, which are held to `limits`.
Every answer to the user is a `result`, shown by `display` and written through `outputs`.

Beside that path lie adapters for what users bring (`program`, `stored_simulations`, `learned`,
`frameworks`, `tables/`), and numerics that are written once (`linear`, `derivatives`, `covariance`,
`residuals`, `batching`).
"""
