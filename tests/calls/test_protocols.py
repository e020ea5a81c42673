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


@pytest.mark.parametrize(
    ("path", "is_free", "looks_like_a_call"),
    [
        ("/v1/messages/count_tokens", True, False),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", True, True),
        ("/v1beta/models/gemini-2.5-flash:countTokens", True, False),
        ("/upload/v1beta/files", True, False),
        ("/v1/files", True, False),
        ("/v1/vector_stores/vs_1/files", False, False),
        ("/v1/made-up", False, False),
        ("/gmail/v1/users/me/messages", False, False),
        ("/v1/responses/compact", False, True),
        ("/v1/messages/batches", False, True),
        ("/openai/deployments/mine/embeddings", False, True),
        ("/v1beta/models/gemini-2.5-flash:streamGenerateContent", False, True),
        ("/model/arn:aws:bedrock:us-east-1:1:application-inference-profile/abc/converse-stream", False, True),
    ],
)
def test_what_a_path_says(path, is_free, looks_like_a_call):
    assert (protocols.is_free(path), protocols.looks_like_a_call(path)) == (is_free, looks_like_a_call)
