"""Which environment variables can configure the thing under test."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from potato_xdist.redaction import is_secret_name

# Of the machine, the terminal or our own tools.
_AMBIENT = re.compile(
    r"_|(OLD)?PWD|HOME|USER(NAME|PROFILE)?|LOGNAME|HOSTNAME|COMPUTERNAME|SHELL|SHLVL|TE?MP(DIR)?|LANG|(PYTHON)?PATH"
    r"|(COLOR)?TERM|TERM_\w+|COLUMNS|LINES|DISPLAY|TMUX\w*|(NO|FORCE)_COLOR|PY_COLORS|VIRTUAL_ENV\w*|CI|WORKSPACE"
    r"|(HTTPS?|ALL|NO)_PROXY|CUDA_VISIBLE_DEVICES|PYTHON(HASHSEED|UNBUFFERED|DONTWRITEBYTECODE)"
    r"|(PYTEST|POTATO_EVAL|COV_CORE|COVERAGE|SSH|XDG|LC|CONDA|UV)_\w+"
)
_OF_CI = re.compile(r"(CI|GITHUB|GITLAB|RUNNER|ACTIONS|CIRCLE|BUILDKITE|BUILD|JENKINS|GIT)_\w+|NODE_NAME|JOB_NAME")
_OF_AZURE = re.compile(r"(SYSTEM|PIPELINE)_\w+|AGENT_(ID|NAME|JOBNAME|MACHINENAME|\w+DIRECTORY)")
# Which job this is, and how fast or loudly it runs. Options are matched too.
_OF_THE_JOB = re.compile(
    r"(\w+_)?((RUN|JOB|BUILD|PIPELINE|WORKFLOW|SESSION|TRACE|WORKER)_(ID|NUMBER|URL)|ATTEMPT(_ID|_NUMBER)?"
    r"|SHARDS?(_\w+)?|(PART|GROUP|NODE|SPLIT|JOB|MATRIX|CHUNK)_(INDEX|NUMBER|NUM|TOTAL)"
    r"|CONCURRENCY(_LIMIT)?|WORKERS|THREADS|PARALLEL(ISM)?|RPM|TPM|RATE_LIMIT|LOG_?LEVEL|VERBOSE"
    r"|(LOG|TRACE|REPORT|CACHE|OUT|OUTPUT|RESULT|ARTIFACT)S?_(DIR|FILE|PATH))"
    r"|(CI_|TEST_)?(PARTS?|GROUP|SPLITS|JOBS)"
)
_VENDORS = (
    "OPENAI|AZURE|AZURE_AI|ANTHROPIC|GEMINI|GENAI|VERTEX|VERTEXAI|BEDROCK|MISTRAL|COHERE|CO|GROQ|TOGETHER|FIREWORKS"
    "|DEEPSEEK|XAI|OPENROUTER|OLLAMA|VLLM|LITELLM|HF"
)
_OF_A_MODEL = re.compile(
    r"(^|_)(MODELS?|LLM|TEMPERATURE|TOP_[PK]|MAX_(\w+_)?TOKENS|EMBEDDINGS?|RERANKER|JUDGE|REASONING|THINKING"
    r"|(SYSTEM|AGENT|USER)_(PROMPT|MESSAGE)|PROMPT_(VERSION|VARIANT|FILE|PATH|NAME|TEMPLATE))(_|$)"
    rf"|(^|_)({_VENDORS})_(\w+_)?(URL|BASE|HOST|ENDPOINT|API_VERSION|API_TYPE|DEPLOYMENT(_NAME)?|VERTEXAI)$"
    r"|^(API_)?BASE_URL$|^API_BASE$"
)
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")


def looks_like_model_setting(name: str) -> bool:
    return bool(_OF_A_MODEL.search(name.upper()))


def is_never_compared(name: str) -> bool:
    """Of a variable or an option."""
    return is_secret(name) or bool(_OF_THE_JOB.fullmatch(name.lstrip("-").replace("-", "_").upper()))


def candidates(environment: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that never count."""

    def is_ambient(name: str) -> bool:
        is_of_ci = _OF_CI.fullmatch(name) or ("TF_BUILD" in environment and _OF_AZURE.fullmatch(name))
        return bool(_AMBIENT.fullmatch(name) or (is_of_ci and not looks_like_model_setting(name)))

    compared = (name for name in environment if not is_never_compared(name) and not is_ambient(name.upper()))
    return {name: environment[name] for name in compared}


def is_secret(name: str) -> bool:
    """Whether it holds one, or the path of one, as API_KEY_FILE does."""
    return is_secret_name(re.sub(r"(?i)[_-](file|path)$", "", name))


def env_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Where python-dotenv and pydantic-settings look: in the rootdir, beside the code, and else above them."""
    with suppress(OSError):
        yield from (root / name for name in sorted(os.listdir(root)) if "env" in name and _ENV_FILE.fullmatch(name))
    inner = {each for folder in folders for each in (folder, *folder.parents) if root in each.parents}
    yield from (folder / ".env" for folder in sorted(inner))
    for folder in (root, *root.parents):
        if os.path.isfile(folder / ".env"):
            yield folder / ".env"
            break


def read_env_file(path: Path) -> dict[str, str]:
    try:
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        return {}
    return candidates({name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)})
