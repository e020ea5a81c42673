import pytest
from model_server import ModelServer


@pytest.fixture
def server(project):
    """Each pytest of the project talks to it, and records its run."""
    pytest.importorskip("genai_prices")
    project.libraries = ("httpx2", "httpcore2", "requests", "genai_prices.data")
    with ModelServer() as server:
        project.env = server.env | {"POTATO_EVAL_EXPERIMENT": "d", "POTATO_EVAL_MODEL_HOST": server.env["URL"]}
        yield server
