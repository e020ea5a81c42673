"""Which environment variables can configure the thing under test."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from potato_xdist.redaction import add_settings, is_secret_name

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
_KEY = re.compile(r"(.*_)?KEY")
_SURE_KEY = re.compile(
    rf"(^|_)({_VENDORS}|APP|SSH)_|API|ACCESS|AUTH|SECRET|PRIVATE|LICENSE|PASS|TOKEN|CRYPT|SIGN|MASTER|ADMIN|SESSION|JWT|HMAC"
)
_PLAIN_WORD = re.compile(r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,2}|\d{1,8}[A-Za-z]?|[A-Za-z0-9]{1,3}")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")


def looks_like_model_setting(name: str) -> bool:
    return bool(_OF_A_MODEL.search(name.upper()))


def is_plain_key(name: str, value: object) -> bool:
    """Whether a key is one to look something up by, as in MODEL_KEY=small, and no secret."""
    name = name.lstrip("-").replace("-", "_").upper()
    if not _KEY.fullmatch(name) or _SURE_KEY.search(name) or not isinstance(value, str | int):
        return False
    words = re.split(r"[-_./:]", str(value))
    return words[0] not in ("sk", "pk", "key") and all(map(_PLAIN_WORD.fullmatch, words))


def is_never_compared(name: str, value: object) -> bool:
    """Of a variable or an option."""
    if is_secret(name):
        return not is_plain_key(name, value)
    return bool(_OF_THE_JOB.fullmatch(name.lstrip("-").replace("-", "_").upper()))


def candidates(environment: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that never count."""

    def is_ambient(name: str) -> bool:
        is_of_ci = _OF_CI.fullmatch(name) or ("TF_BUILD" in environment and _OF_AZURE.fullmatch(name))
        return bool(_AMBIENT.fullmatch(name) or (is_of_ci and not looks_like_model_setting(name)))

    compared = (
        name for name in environment if not is_never_compared(name, environment[name]) and not is_ambient(name.upper())
    )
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
    return {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}


def note_secrets(root: Path, folders: Iterable[Path], options: Iterable[tuple[str, object]]) -> None:
    """Have the secrets in .env files, options and ini keys redacted like the environment's."""
    settings = [pair for path in env_files(root, folders) for pair in read_env_file(path).items()]
    for name, value in options:
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and (is_secret(name) or "://" in each):
                settings.append((name, each))
    add_settings(pair for pair in settings if not is_plain_key(*pair))
