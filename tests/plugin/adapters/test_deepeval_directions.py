"""Which way is better for a metric of deepeval, whose Toxicity turned round between 3.7 and 4.3."""

from types import SimpleNamespace

import pytest

from potato_xdist.api.evaluators.libraries import is_lower_better_for


@pytest.mark.parametrize(
    ("score", "threshold", "success", "strict_mode", "is_lower"),
    [
        pytest.param(0, 0.5, True, False, True, id="harmless in 3.7"),
        pytest.param(0, 0.5, False, False, False, id="toxic in 4.3"),
        pytest.param(0, 0, True, True, True, id="strict and harmless in 3.7"),
        pytest.param(1, 1, True, True, False, id="strict and harmless in 4.3"),
        pytest.param(0, 0, True, False, None, id="a threshold that only records"),
    ],
)
def test_a_metric_s_verdict_shows_its_direction(score, threshold, success, strict_mode, is_lower):
    metric = SimpleNamespace(score=score, threshold=threshold, success=success, strict_mode=strict_mode)
    assert is_lower_better_for(metric) is is_lower
