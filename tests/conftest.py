import gc
import os

import pytest

# No library reports on a test run.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)
pytest.register_assert_rewrite("harness")

from harness import Project  # noqa: E402


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two more than the cores, as many tests wait."""
    return os.cpu_count() + 2


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports and makes lives to the end, so Python need not search it for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def project(tmp_path, request):
    return Project(tmp_path / "project", new_interpreter=bool(request.node.get_closest_marker("new_interpreter")))
