"""Hypothesis, seeded, for the property tests. Without it they are skipped, and the rest of their file still runs."""

import pytest

__all__ = ["HealthCheck", "assume", "given", "settings", "st"]

try:
    from hypothesis import HealthCheck, assume, given, settings
    from hypothesis import strategies as st
except ModuleNotFoundError:
    from unittest.mock import MagicMock

    def skip(*_, **__):
        return pytest.mark.skip(reason="needs hypothesis")

    given = settings = skip
    HealthCheck = assume = st = MagicMock()
else:
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
    settings.load_profile("seeded")
