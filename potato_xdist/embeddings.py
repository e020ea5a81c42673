"""The default embedding model, run through ONNX the way sentence-transformers runs it."""

import json
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from potato_xdist.errors import UsageError

__tracebackhide__ = True

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_VARIABLE = "POTATO_EVAL_EMBEDDING_MODEL"
_DEFAULT_LENGTH = 256  # sentence-transformers' limit for the default model, whose tokenizer.json says 128

_loading = threading.Lock()


def embed(text: str) -> list[float]:
    name = os.environ.get(_VARIABLE) or DEFAULT_MODEL
    with _loading:
        model = _load(DEFAULT_MODEL if name.removeprefix("sentence-transformers/") == "all-MiniLM-L6-v2" else name)
    return model(text)


@cache
def _load(name: str) -> Callable[[str], list[float]]:
    try:
        import numpy
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError as error:
        raise ImportError(
            f"embedding_distance needs the 'embeddings' extra ({error.name} is missing). "
            'In a clone of potato-xdist run: pip install ".[embeddings]". With potato-xdist installed, '
            'pip install "potato-xdist[embeddings]" does the same. Or pass embed_fn=.'
        ) from None

    def fetch(file: str) -> Path:
        return Path(name, file) if os.path.isdir(name) else Path(hf_hub_download(name, file))

    def optional_settings(file: str) -> dict[str, Any]:
        try:
            return {} if name == DEFAULT_MODEL else dict(json.loads(fetch(file).read_bytes()))
        except FileNotFoundError:
            return {}
        except Exception as error:
            if getattr(getattr(error, "response", None), "status_code", None) == 404:
                return {}
            raise

    try:
        weights = Path(name, "model.onnx")
        session = onnxruntime.InferenceSession(weights if weights.is_file() else fetch("onnx/model.onnx"))
        settings = json.loads(fetch("tokenizer.json").read_bytes())
        length = optional_settings("sentence_bert_config.json").get("max_seq_length", _DEFAULT_LENGTH)
        first_token_only = optional_settings("1_Pooling/config.json").get("pooling_mode_cls_token", False)
    except Exception as error:  # the hub and the runtime each have families of errors of their own
        raise UsageError(
            f"can't load the embedding model {name!r}: {error}\n"
            f"Set {_VARIABLE} to a hub model or a folder that has tokenizer.json and onnx/model.onnx."
        ) from None
    truncation = {"max_length": length, "direction": "Right", "strategy": "LongestFirst", "stride": 0}
    tokenizer: Any = Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": truncation}))
    if hasattr(tokenizer, "compile"):  # tokenizers 1.x; transformers still holds its users to 0.x
        tokenizer = tokenizer.compile()
    wanted = [each.name for each in session.get_inputs()]

    def run(text: str) -> list[float]:
        tokens = tokenizer.encode(text.encode("utf-8", "replace").decode())
        inputs = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        states = session.run(None, {key: numpy.array([inputs[key]], dtype=numpy.int64) for key in wanted})[0][0]
        return list((states[0] if first_token_only else states.mean(axis=0)).tolist())

    return run
