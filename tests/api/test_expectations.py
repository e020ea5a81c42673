import json
import math
import sys
from decimal import Decimal

import pytest

from potato_xdist import expect, normalized_edit_distance
from potato_xdist.api import embeddings
from potato_xdist.errors import UsageError


def test_matchers_chain_and_keep_their_value():
    matcher = (
        expect(2).to_equal(2).to_be_less_than(3).to_be_greater_than(1).to_be_between(2, 2).to_be_close_to(2 + 1e-7)
    )
    assert matcher.value == 2
    assert expect("haystack").to_contain("hay").value == "haystack"


@pytest.mark.parametrize("value", [2, math.nan, Decimal("NaN"), None])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("to_equal", [7]),
        ("to_contain", [7]),
        ("to_be_less_than", [2]),
        ("to_be_greater_than", [2]),
        ("to_be_between", [3, 7]),
        ("to_be_close_to", [2.1]),
    ],
)
def test_a_miss_names_the_label_and_both_values(method, arguments, value):
    with pytest.raises(AssertionError) as caught:
        getattr(expect(value, label="latency"), method)(*arguments)
    for text in ("latency", repr(value), *map(repr, arguments)):
        assert text in str(caught.value)


@pytest.mark.parametrize(
    ("a", "b", "distance"), [("", "", 0), ("kitten", "sitting", 3 / 7), (12, "12", 0), ("", "é", 1)]
)
def test_edit_distance_is_over_the_longer_length(a, b, distance):
    assert expect.edit_distance(a, b).value == normalized_edit_distance(a, b) == distance


def test_embedding_distance_with_the_users_function():
    vectors = {"x": [1, 0], "y": [0, 2], "opposite": [-3, 0], "zero": [0, 0]}
    distances = [expect.embedding_distance("x", name, embed_fn=vectors.get).value for name in vectors]
    assert distances == [0, 1, 2, 1]


INVOICE = "The agent searched the archive and found the invoice. "
LOAF = "Bake the loaf until the crust turns a deep brown. "


# From sentence-transformers 6.3.0 with sentence-transformers/all-MiniLM-L6-v2.
@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        ("The cat sat on the mat.", "A kitten rests on a rug.", 0.37941),
        ("Paris is the capital of France.", "Prices rose in March.", 1.025579),
        ("", "Größe, naïve café 東京", 0.882481),
        pytest.param(INVOICE * 14 + LOAF * 8, INVOICE * 14, 0.243164, id="alike for 128 tokens"),
        pytest.param(INVOICE * 20 + LOAF * 40, LOAF * 20 + INVOICE * 40, 0.349374, id="over 512 tokens"),
    ],
)
def test_the_default_model_agrees_with_sentence_transformers(a, b, distance):
    assert expect.embedding_distance(a, b).value == pytest.approx(distance, abs=1e-4)


def test_a_model_folder_sets_its_own_length(tmp_path, monkeypatch):
    from huggingface_hub import hf_hub_download

    for name in ("tokenizer.json", "onnx/model.onnx"):
        (tmp_path / name.split("/")[-1]).symlink_to(hf_hub_download(embeddings.DEFAULT_MODEL, name))
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 12}))
    monkeypatch.setenv("POTATO_EVAL_EMBEDDING_MODEL", str(tmp_path))
    assert expect.embedding_distance(INVOICE + LOAF, INVOICE).value == pytest.approx(0, abs=1e-6)


def test_a_folder_without_a_model_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("POTATO_EVAL_EMBEDDING_MODEL", str(tmp_path))
    with pytest.raises(UsageError, match="POTATO_EVAL_EMBEDDING_MODEL"):
        expect.embedding_distance("a", "b")


def test_without_the_extra_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setenv("POTATO_EVAL_EMBEDDING_MODEL", "not/loaded")
    with pytest.raises(ImportError, match=r'pip install "\.\[embeddings\]"'):
        expect.embedding_distance("a", "b")
