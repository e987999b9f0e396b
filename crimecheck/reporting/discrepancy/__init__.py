"""The pages of the discrepancy analysis.

`page` gives each kind of result its section, with the pictures of `causes`, `doses` and `design`.
The manual names `write_report` here; it is the function that `cc.report` is.
"""

from crimecheck.reporting.results import report as write_report

__all__ = ["write_report"]
