"""Checks that a run can be trusted. It reads the run and changes nothing in it."""

from workings.runs.audit.auditor import audit_run
from workings.runs.audit.findings import Audit, Finding

__all__ = ["Audit", "Finding", "audit_run"]
