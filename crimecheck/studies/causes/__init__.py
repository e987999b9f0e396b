"""Why a solver is wrong, and whether anyone would notice.

`detectability` tries an analyst's `residual_checks` on each fit. `refine` follows the estimates as
a resolution grows, and `richardson` takes them to their limit. `error_budget` uses that limit and
the twin to split each error by its cause.
"""
