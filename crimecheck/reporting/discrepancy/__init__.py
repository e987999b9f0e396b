"""Pictures of the discrepancy analysis."""

from crimecheck.reporting.discrepancy.page import write_report

__all__ = ["write_report"]
