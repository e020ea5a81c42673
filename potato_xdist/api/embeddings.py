"""This module runs an embedding model through ONNX, in the way that sentence-transformers runs it."""

import json
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from potato_xdist.errors import UsageError

__tracebackhide__ = True

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_VARIABLE = "POTATO_EVAL_EMBEDDING_MODEL"
_DEFAULT_LENGTH = 256  # sentence-transformers uses this for the default model, whose tokenizer.json says 128.
_NO_LIMIT = 1_000_000  # transformers writes a huge number for "unknown".
_POOLING: dict[str, Callable[[Any], Any]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean": lambda states: sum(n * state for n, state in enumerate(states, 1)) / sum(range(len(states) + 1)),
    "lasttoken": lambda states: states[-1],
}
_OLDER_NAMES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean", "weightedmean_tokens": "weightedmean"}

_loading = threading.Lock()


class _ModelSettings(NamedTuple):
    """These settings say what sentence-transformers does before and after the network."""

    length: int  # in tokens
    pooling: list[str]  # The vectors of several modes are joined.
    is_lower_case: bool


def _read_settings(settings: Callable[[str], Any]) -> _ModelSettings:
    """Read a model's settings, or raise ValueError if it has a step that we lack.

    `settings` returns the content of one of the model's JSON files, or an empty dict if there is no such file.
    """
    folders = {module["type"].rpartition(".")[2]: module["path"] for module in settings("modules.json")}
    if others := folders.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise ValueError(f"its {min(others)} module isn't supported. Pass embed_fn= to use this model.")
    prompts = settings("config_sentence_transformers.json")
    if (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")):
        raise ValueError("its default prompt isn't supported. Pass embed_fn= to use this model.")

    pooling = settings(f"{folders.get('Pooling', '1_Pooling')}/config.json")
    flags = [key.removeprefix("pooling_mode_") for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
    modes = pooling.get("pooling_mode") or [_OLDER_NAMES.get(flag, flag) for flag in flags] or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := set(modes) - _POOLING.keys():
        raise ValueError(f"its pooling mode {min(unknown)!r} isn't supported. Pass embed_fn= to use this model.")

    own = settings("sentence_bert_config.json")
    if not (length := own.get("max_seq_length")):
        limits = (
            settings("tokenizer_config.json").get("model_max_length"),
            settings("config.json").get("max_position_embeddings"),
        )
        length = min((limit for limit in limits if limit and 0 < limit < _NO_LIMIT), default=_DEFAULT_LENGTH)
    return _ModelSettings(int(length), modes, bool(own.get("do_lower_case")))


def embed(text: str) -> list[float]:
    """Return the vector of a text. The model is downloaded and loaded at the first call."""
    name = os.environ.get(_VARIABLE) or DEFAULT_MODEL
    with _loading:
        model = _load(DEFAULT_MODEL if name.removeprefix("sentence-transformers/") == "all-MiniLM-L6-v2" else name)
    return model(text)


@cache
def _load(name: str) -> Callable[[str], list[float]]:
    """Load the model with this name on the hub, or in this folder, and return the function that embeds a text."""
    try:
        import numpy
        import onnxruntime
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from tokenizers import Tokenizer
    except ImportError as error:
        raise ImportError(
            f"embedding_distance needs the 'embeddings' extra ({error.name} is missing). "
            'In a clone of potato-xdist run: pip install ".[embeddings]". With potato-xdist installed, '
            'pip install "potato-xdist[embeddings]" does the same. Or pass embed_fn=.'
        ) from None

    def fetch(file: str) -> Path:
        return Path(name, file) if os.path.isdir(name) else Path(hf_hub_download(name, file))

    def optional_settings(file: str) -> Any:
        try:
            return {} if name == DEFAULT_MODEL else json.loads(fetch(file).read_bytes())
        except Exception as error:
            if os.path.isdir(name):
                is_absent = isinstance(error, FileNotFoundError)
            else:  # A hub that is down says nothing about the file, but the cache remembers an earlier 404.
                status = getattr(getattr(error, "response", None), "status_code", None)
                is_absent = status == 404 or not isinstance(try_to_load_from_cache(name, file), str | None)
            if is_absent:
                return {}
            raise

    try:
        weights = Path(name, "model.onnx")
        session = onnxruntime.InferenceSession(weights if weights.is_file() else fetch("onnx/model.onnx"))
        settings = json.loads(fetch("tokenizer.json").read_bytes())
        recipe = _read_settings(optional_settings)
    except Exception as error:  # The hub and the runtime each have their own families of errors.
        raise UsageError(
            f"can't load the embedding model {name!r}: {error}\n"
            f"Set {_VARIABLE} to a hub model or a folder that has tokenizer.json and onnx/model.onnx."
        ) from None
    truncation = {"max_length": recipe.length, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    tokenizer: Any = Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": truncation}))
    if hasattr(tokenizer, "compile"):  # It is new in tokenizers 1, and transformers holds its users to 0.x.
        tokenizer = tokenizer.compile()
    wanted = [each.name for each in session.get_inputs()]

    def run(text: str) -> list[float]:
        text = text.lower() if recipe.is_lower_case else text
        tokens = tokenizer.encode(text.encode("utf-8", "replace").decode())
        inputs = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = session.run(None, {key: numpy.array([inputs[key]], dtype=numpy.int64) for key in wanted})[0][0]
        return [number for mode in recipe.pooling for number in _POOLING[mode](states).tolist()]

    return run
