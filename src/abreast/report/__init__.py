"""`report.html`: how a run went, in one file that needs no network and runs no script."""

from abreast.report.page import write_report

__all__ = ["write_report"]
