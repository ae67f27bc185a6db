"""These need promtool, so `make test-alerts` runs them. They keep the fast suite's guard."""

import sys

from tests.fast.conftest import plain_environment

__all__ = ["plain_environment"]

# Grafana's SDK needs Python 3.11.
collect_ignore = ["test_dashboard_model.py"] if sys.version_info < (3, 11) else []
