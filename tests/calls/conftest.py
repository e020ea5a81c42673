import pytest
from model_server import ModelServer

pytest.importorskip("genai_prices")


@pytest.fixture
def server(project):
    """Each pytest of the project talks to it, and records its run."""
    with ModelServer() as server:
        project.env = server.env | {"POTATO_EVAL_EXPERIMENT": "d"}
        yield server
