"""This module lists the libraries that are known to be safe to share between forked workers.

Add one only with a suite in `tests/libraries.py` that uses it.
"""

from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

_OUR_PACKAGE = "potato_xdist"

# Each key is the name that is imported, and its value is the distribution that it must come from.
SHAREABLE = {
    "agents": "openai-agents",
    "anthropic": "anthropic",
    "anyio": "anyio",
    "boto3": "boto3",
    "botocore": "botocore",
    "chromadb": "chromadb",
    "crewai": "crewai",
    "deepeval": "deepeval",
    "dspy": "dspy",
    "genai_prices": "genai-prices",
    "httpcore": "httpcore",
    "httpcore2": "httpcore2",
    "httpx": "httpx",
    "httpx2": "httpx2",
    "langchain": "langchain",
    "langchain_anthropic": "langchain-anthropic",
    "langchain_core": "langchain-core",
    "langchain_openai": "langchain-openai",
    "langgraph": "langgraph",
    "langsmith": "langsmith",
    "litellm": "litellm",
    "llama_index": "llama-index-core",
    "mlflow": "mlflow",
    "numpy": "numpy",
    "openai": "openai",
    "pandas": "pandas",
    "pydantic": "pydantic",
    "pydantic_ai": "pydantic-ai-slim",
}

# The libraries set these variables for their own use as they are imported. A forked worker has them from its start.
THEIR_VARIABLES = ("TIKTOKEN_CACHE_DIR", "TOKENIZERS_PARALLELISM")


def library_of(module: str) -> str:
    """Return a module's top-level package: "openai" for "openai.types.chat"."""
    return module.partition(".")[0]


def is_listed(library: str) -> bool:
    """Tell whether a top-level package may be shared, as far as its name shows."""
    return library in SHAREABLE or library == _OUR_PACKAGE


def is_the_published_one(library: str) -> bool:
    """Tell whether this name leads to the listed library, and not to a namesake or to someone's own build of it."""
    if library == _OUR_PACKAGE:
        return True
    spec = find_spec(library)
    if spec is None:
        return False
    folders = {Path(folder) for folder in spec.submodule_search_locations or ()}
    for distribution in distributions(name=SHAREABLE[library]):
        is_from_an_index = distribution.read_text("direct_url.json") is None
        return is_from_an_index and folders == {Path(str(distribution.locate_file(library)))}
    return False
