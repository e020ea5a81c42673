import json

import pytest

from potato_xdist.api import embeddings
from potato_xdist.errors import UsageError

TEXT = "The bread was baked early in the morning."


@pytest.fixture
def embed(tmp_path_factory, monkeypatch):
    from huggingface_hub import hf_hub_download

    files = [hf_hub_download(embeddings.DEFAULT_MODEL, name) for name in ("tokenizer.json", "onnx/model.onnx")]

    def embed(settings, text=TEXT):
        folder = tmp_path_factory.mktemp("model")
        (folder / "1_Pooling").mkdir()
        for name, file in zip(("tokenizer.json", "model.onnx"), files, strict=True):
            (folder / name).symlink_to(file)
        for name, content in settings.items():
            (folder / name).write_text(json.dumps(content))
        monkeypatch.setenv("POTATO_EVAL_EMBEDDING_MODEL", str(folder))
        return embeddings.embed(text)

    yield embed
    embeddings._load.cache_clear()


@pytest.mark.slow
def test_each_way_to_name_a_pooling_is_followed(embed):
    pooling = "1_Pooling/config.json"
    mean, first = embed({}), embed({pooling: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}})
    assert embed({pooling: {"pooling_mode": "cls"}}) == first != mean
    most, last = embed({pooling: {"pooling_mode_max_tokens": True}}), embed({pooling: {"pooling_mode": "lasttoken"}})
    assert all(top >= max(rest) for top, *rest in zip(most, mean, first, last, strict=True))
    assert last not in (mean, first, most)
    for settings in ({pooling: {"pooling_mode": "new"}}, {"modules.json": [{"type": "x.Dense", "path": "2_Dense"}]}):
        with pytest.raises(UsageError, match="embed_fn="):
            embed(settings)


def test_the_length_may_be_only_in_the_tokenizers_settings(embed):
    assert embed({"tokenizer_config.json": {"model_max_length": 4}}) == pytest.approx(embed({}, "The bread"))


def test_settings_that_the_hub_cannot_give_are_not_guessed(monkeypatch):
    import huggingface_hub

    download = huggingface_hub.hf_hub_download

    def only_the_network_is_cached(name, file):
        if file in ("tokenizer.json", "onnx/model.onnx"):
            return download(embeddings.DEFAULT_MODEL, file)
        return download(name, file, local_files_only=True)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", only_the_network_is_cached)
    monkeypatch.setenv("POTATO_EVAL_EMBEDDING_MODEL", "never/downloaded")
    with pytest.raises(UsageError, match="can't load"):
        embeddings.embed(TEXT)
