import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")

from harness import Project  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

OF_IMPORTS = ("test_an_idle_plugin_", "test_pytest_rewrites_")


@pytest.fixture
def project(tmp_path, request):
    is_new = request.node.get_closest_marker("new_interpreter") or request.node.name.startswith(OF_IMPORTS)
    return Project(tmp_path / "project", new_interpreter=bool(is_new))
