import collections
import dataclasses
import json
import os
from types import SimpleNamespace

import pytest

from potato_xdist.model.codec import plain, snapshot

KEY = "q7Zp2Lm9Xc4Vb8Nw1Rt6Yh3Kd5Fg0JsA"  # made up, and of no known shape
GONE = "<redacted>"


def written(value):
    return json.loads(snapshot(value))


def test_which_variables_are_secrets(monkeypatch):
    secret = "HF_TOKEN CLIENT_SECRET PGPASSWORD A_API_KEY APIKEY SECRET_KEY AWS_SECRET_ACCESS_KEY SSH_PRIVATE_KEY"
    ordinary = "TOKENIZER DATASET_S3_KEY CACHE_KEY TOKEN_ID API_KEY_FILE SECRETS_DIR AUTH_MODE"
    redacted = []
    for name in f"{secret} {ordinary}".split():
        with monkeypatch.context() as patch:
            patch.setenv(name, KEY)
            if written(KEY) != KEY:
                redacted.append(name)
    assert redacted == secret.split()
    assert written(KEY) == KEY


def test_a_short_value_or_a_plain_word_stays(monkeypatch):
    for value in ("x7!kq2", "postgres", "Placeholder", "CHANGEME", ""):
        monkeypatch.setenv("DB_PASSWORD", value)
        assert written(f"is {value}.") == f"is {value}."
    for value in ("Xk29!vbq-77Lp", 'öpen "se/same" \\', "qwhfkzmxnvbrtyplsdgj", "hunter22"):
        monkeypatch.setenv("DB_PASSWORD", f"{value}\n")
        assert written({value: [f"is {value}.", json.dumps(value)]}) == {GONE: [f"is {GONE}.", f'"{GONE}"']}


def test_a_dict_in_place_of_the_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {"A_TOKEN": KEY})
    assert written(KEY) == GONE


def test_the_dict_behind_the_environment_is_where_we_read_it(monkeypatch):
    monkeypatch.setenv("A_TOKEN", KEY)
    assert KEY in map(os.fsdecode, os.environ._data.values())


@dataclasses.dataclass
class Client:
    api_key: str
    model: str = "small"


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        *((f"a\x1b{start}{KEY} b", f"a\x1b{GONE} b") for start in ("sk-", "AIza", "hf_", "ghp_", "xoxb-", "gsk_")),
        ("AKIA" + "QZPLMXCV" * 2, GONE),
        ("postgres://me:p@ss@db.example/app", f"postgres://me:{GONE}@db.example/app"),
        ([{"headers": {"Authorization": "Bearer abc"}}], [{"headers": {"Authorization": GONE}}]),
        (Client("abc"), {"api_key": GONE, "model": "small"}),
        (collections.namedtuple("Client", "api_key model")("abc", "small"), [GONE, "small"]),
        (SimpleNamespace(api_key="a'b", model="small"), f"namespace(api_key=\"{GONE}\", model='small')"),
        ({f"sk-{KEY}": 1, f"hf_{KEY}": 2}, {GONE: 1, f"{GONE}'": 2}),
        (ValueError("password=abc"), f"ValueError('password={GONE}')"),
    ],
)
def test_what_a_logged_value_loses(value, stored):
    assert written(value) == stored
    assert GONE not in repr(plain(value))


@pytest.mark.parametrize(
    "value",
    [
        f"sk-learn-compatible-model-v2 task-{KEY} {KEY}",
        "auth:oauth2_error password=hunter22 Bearer abc123def456",
        'client = OpenAI(api_key="YOUR_KEY_123")',
        "http://localhost:8000/users/me@example.com ssh://git@example.com",
        {"api_key": None, "authorization": "", "password": "hunter22", "token": KEY, "api_key_name": "mine"},
    ],
)
def test_nothing_else_changes(value):
    assert written(value) == value


def test_a_run_writes_no_secret_and_scores_the_values_as_they_were(project):
    project.write(".env", "FILE_TOKEN=from-the-file\n")
    project.suite("""
    import dataclasses
    Client = dataclasses.make_dataclass("Client", ["api_key"])
    @pytest.fixture(params=[1, 2, 3])
    def tenant(request):
        os.environ["TENANT_API_KEY"] = f"tenant-key-{request.param}"
        return os.environ["TENANT_API_KEY"]
    def test_it(potato_eval, tenant):
        password = os.environ["DB_PASSWORD"]
        potato_eval.log_inputs([os.environ["TOKENIZER"], os.environ["DATASET_S3_KEY"]])
        potato_eval.log_outputs([tenant, password, "from-the-file", Client("of-a-client")])
        potato_eval.evaluate(lambda outputs: outputs[:2] == [tenant, password], key="judge")
        potato_eval.subcase(1).log_outputs(tenant)
        potato_eval.subcase(1).evaluate(lambda outputs: outputs == tenant, key="judge")
        potato_eval.log_prediction("intent", "auth:oauth2_error", "auth:2fa_reset")
        potato_eval.log_prediction("differs", tenant, password)
        potato_eval.log_prediction("same", password, password)
    """)
    kept = {"TOKENIZER": "org/Tokenizer3Large2024", "DATASET_S3_KEY": "sets/3f786850e387550fdab8.jsonl"}
    project.pytest("--potato-experiment=e --potato-threshold=judge=1", DB_PASSWORD="Xk29!vbq-77Lp", **kept).expect(0)
    stored = b"".join(path.read_bytes() for path in project.store.rglob("*.json*"))
    assert [text for text in (b"tenant-key", b"Xk29", b"from-the-file", b"of-a-client") if text in stored] == []
    for number in (1, 2, 3):
        result = project.results()[f"test_it[{number}]"]
        assert result["inputs"] == list(kept.values())
        assert result["outputs"] == [GONE, GONE, GONE, {"api_key": GONE}]
        assert result["scores"] == {"judge": 1, "intent": 0, "differs": 0, "same": 1}
        classes = result["predictions"]
        assert classes["intent"] == ["auth:oauth2_error", "auth:2fa_reset"]
        assert classes["differs"][0] != classes["differs"][1] == classes["same"][0] == classes["same"][1]


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("DB_PASS", "Kq93mZp1xx", True),
        ("MYSQL_PWD", "Kq93mZp1xx", True),
        ("AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=Zm9vYmFyMTIz==", True),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.invalid/services/T01/B02/Xk29vbq77Lp", True),
        ("FIRST_PASS", "gpt-4o-mini", False),
        ("SEARCH_URL", "https://search.example.invalid/v1", False),
    ],
)
def test_a_variable_that_is_named_like_a_login_leaves_outputs_and_errors(project, name, value, is_secret):
    project.suite(f"""
    def test_case(potato_eval):
        potato_eval.log_outputs("I used " + os.environ[{name!r}])
        raise RuntimeError("refused: " + os.environ[{name!r}])
    """)
    project.pytest("--potato-experiment=e", **{name: value}).expect(1)
    assert (value not in str(project.record())) == is_secret
