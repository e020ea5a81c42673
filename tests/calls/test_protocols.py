"""What a path or a refusal says by itself."""

import json

import pytest

from potato_xdist.calls import protocols


@pytest.mark.parametrize(
    ("headers", "error", "is_final"),
    [
        ({"x-should-retry": "false"}, {"message": "slow down"}, True),
        ({}, {"message": "Rate limit exceeded: free-models-per-day. Add 10 credits"}, True),
        ({}, {"code": "billing_not_active"}, True),
        ({}, {"code": "insufficient_quota"}, True),
        ({}, {"details": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}, True),
        ({"x-should-retry": "true"}, {"message": "slow down"}, False),
        ({}, {"message": "Rate limit exceeded: free-models-per-min."}, False),
        ({}, {"details": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"}]}, False),
    ],
)
def test_a_refusal_is_final_if_waiting_will_not_help(headers, error, is_final):
    assert protocols.is_final_refusal(headers, json.dumps({"error": error}).encode()) == is_final
