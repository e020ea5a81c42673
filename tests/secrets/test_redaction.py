import base64
import json
import textwrap
from types import SimpleNamespace
from urllib.parse import quote, quote_plus

import pytest

from potato_xdist.secrets.in_errors import redact
from potato_xdist.secrets.known import own_keys
from potato_xdist.secrets.names import is_secret_name

# Made up, and of no known shape.
KEY = "q7Zp2Lm9Xc4Vb8Nw1Rt6Yh3Kd5Fg0JsA"


def test_names_of_secrets_and_of_ordinary_settings():
    secret = """OPENAI_API_KEY api_key --api-key apiKey APIKey x-api-key OPENAI_KEY API_KEY_2 API_KEYS HF_TOKEN GHTOKEN
    GITHUB_TOKEN_PROD PGPASSWORD DB_PASS MYSQL_PWD AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY clientSecret BASIC_AUTH"""
    ordinary = """MAX_TOKENS max_new_tokens --max-token TOKENIZER TOKENIZERS_PARALLELISM TOKEN_LIMIT EOS_TOKEN KEYWORDS
    AUTHOR GIT_AUTHOR_NAME MONKEY PWD OLDPWD SORT_KEY API_KEY_FILE AUTH_MODE SECRETARY MODEL PASS_RATE keyword"""
    assert [name for name in secret.split() if not is_secret_name(name)] == []
    assert [name for name in ordinary.split() if is_secret_name(name)] == []


@pytest.mark.parametrize("secret", [KEY, 'öpen "se/same" & \\ co'])
@pytest.mark.parametrize("spell", [str, repr, json.dumps, quote, quote_plus, lambda text: repr(repr(text.encode()))])
def test_a_variables_secret_in_each_spelling(monkeypatch, secret, spell):
    assert redact(spell(secret)) == spell(secret)
    monkeypatch.setenv("SERVICE_KEY", f" {secret}\n")
    assert redact(spell(secret)).strip("b'\"\\") == "<redacted>"


def test_a_secret_that_was_cut_or_wrapped(monkeypatch):
    monkeypatch.setenv("SERVICEKEY", KEY)
    assert redact(f"got {KEY[:10]}...{KEY[-9:]}") == "got <redacted>...<redacted>"
    assert redact(textwrap.fill(KEY, 20)) == "<redacted>\n<redacted>"
    assert KEY[:4] not in redact("." * 1_995 + KEY)


def test_secrets_in_urls_files_and_fixtures(monkeypatch, tmp_path):
    (tmp_path / "key").write_text("from a file\n")
    text = "refused hunter2, p@ss/word, from a file and by:name for postgres at db.example"
    assert redact(text) == text
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hunter2@db.example/app")
    monkeypatch.setenv("CACHE_URL", "redis://:p%40ss%2Fword@db.example")
    monkeypatch.setenv("LOCAL_URL", "postgres://postgres:postgres@db.example")
    monkeypatch.setenv("SERVICE_KEY_FILE", str(tmp_path / "key"))
    monkeypatch.setenv("OTHER_KEY_FILE", str(tmp_path / "missing"))
    assert redact(text) == "refused <redacted>, <redacted>, <redacted> and by:name for postgres at db.example"
    assert redact(f"got {KEY[:12]}", {"client": SimpleNamespace(api_key=KEY)}) == "got <redacted>"


SHAPED = [
    *(prefix + KEY for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "AIza", "hf_", "ghp_", "xoxb-", "gsk_")),
    "AKIA" + KEY[:16].upper(),
    f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{KEY}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{KEY}\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(("refused\\n@@ today", secret) for secret in SHAPED),
        ("got '@@...'", "sk-" + KEY[:9]),
        ("Illegal header value b'Bearer @@\\n'", KEY),
        ("Illegal header value b'@@ '", KEY),
        ("return character(s) in header value: ' @@\\r\\n'", KEY),
        ("sent Bearer @@ twice", KEY),
        ("sent Basic @@ twice", base64.b64encode(b"me:hunter2").decode()),
        ("Authorization: Token @@\nHost: a", KEY),
        ("x-api-key: @@\nHost: a", KEY),
        ("Cookie: @@\nHost: a", "session=abc; theme=dark"),
        ("[(b'api-key', b'@@'), (b'host', b'a')]", KEY),
        ("for url 'https://a.example/v1?key=@@&alt=sse'", "letters"),
        ("https://a.example/?a=1&token=@@", "a%2Fb"),
        ("https://a.example/?sv=1&sig=@@", "a%2Fb"),
        ("postgres://me:@@@db.example:5432/app", "p@ss/word"),
        ("https://@@@git.example/repo", KEY),
        ("host=db password=@@ user=me", "letters"),
        ("{'password': '@@', 'user': 'me'}", "two words"),
        ('{"apiKey":"@@","n":1}', 'a\\"b'),
        ('"{\\"client_secret\\": \\"@@\\"}"', "letters"),
        ("Config(token='@@', n=1)", KEY),
        ("Command '['tool', '--api-key', '@@']' failed", KEY),
        ("tool --api-key @@ failed", KEY),
        ("Incorrect API key provided: @@ See the docs", "q7Zp2Lm9****0JsA."),
    ],
)
def test_a_secret_that_nothing_holds_is_found_by_its_shape_or_context(template, secret):
    redacted = template.replace("@@", "<redacted>", 1)
    assert redact(template.replace("@@", secret, 1)) == redacted
    assert redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 is too large: {'prompt_tokens': 120000, 'max_token': 5}",
        "KeyError: 'answer'; KeyError: 'OPENAI_API_KEY'; missing key 'answer_2024'",
        "{'key': 'correctness', 'token': 'Hello', 'api_key': None, 'password': ''}",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b, request req_011CSHoEeqs5C35K2UUqR7Fy",
        "key=550e8400-e29b-41d4-a716-446655440000 id=chatcmpl-9Zp2Lm9Xc4Vb8Nw1Rt6Yh3Kd5",
        "Unexpected token: '<'. Invalid password: too short. Invalid API key: please check it",
        "Missing Bearer authentication. Basic authentication failed. Cookie: none was sent",
        "task-2024-a-very-long-name-of-a-task sk-learn-compatible-estimators hf_hub_download",
        "http://localhost:8000/users/me@example.com?model=gpt-4o&max_tokens=5 ssh://git@example.com",
        "You must set the api_key client option, or the OPENAI_API_KEY environment variable",
        "AssertionError: assert api_key == expected and token != 'abc123'",
        "test_auth.py::TestAuth::test_password1[case1] could not be collected; tests/test_auth:12345678",
    ],
)
def test_ordinary_errors_stay_readable(text):
    assert redact(text) == text


@pytest.mark.slow
def test_real_clients_errors_reach_no_file_of_ours(project):
    project.write("key.txt", f"{KEY}\n")
    project.suite("""
    import http.client, socket, httpx, openai
    KEY = (HERE / "key.txt").read_text()

    @pytest.fixture
    def port():
        with socket.create_server(("127.0.0.1", 0)) as server:
            yield server.getsockname()[1]

    def post(port):
        httpx.post(f"http://127.0.0.1:{port}", headers={"x-api-key": KEY}, trust_env=False, timeout=5)

    def test_httpx(potato_eval, port):
        post(port)

    def test_stdlib(potato_eval, port):
        http.client.HTTPConnection("127.0.0.1", port).request("GET", "/", headers={"Authorization": f"Bearer {KEY}"})

    def test_openai(potato_eval, port):
        client = openai.OpenAI(api_key=KEY, base_url=f"http://127.0.0.1:{port}", max_retries=0, timeout=5)
        try:
            client.models.list()
        except openai.APIConnectionError as error:
            raise error.__cause__

    def test_judges(potato_eval, port):
        try:
            post(port)
        except httpx.HTTPError as error:
            caught = error
        potato_eval.log_outputs({"error": caught})
        potato_eval.evaluate(lambda outputs: {"score": 0, "comment": f"failed: {caught}"}, "careful")
        potato_eval.evaluate(lambda outputs: post(port), "careless")

    def test_removed(potato_eval, monkeypatch):
        monkeypatch.setenv("NEW_KEY", "set in the test")
        old = os.environ["OLD_KEY"]
        monkeypatch.delenv("OLD_KEY")
        raise ValueError(f"{old}, {os.environ['NEW_KEY']}, NEW_KEY")
    """)
    reports = " ".join(f"--potato-report=eval_store/r.{suffix}" for suffix in ("md", "csv", "json", "xml", "html"))
    project.pytest(f"--potato-experiment=d {reports}", OLD_KEY="set outside", no_proxy="*").expect(1, KEY)
    assert [path for path in project.store.rglob("*.*") if KEY[:8].encode() in path.read_bytes()] == []
    errors = {name: result["error"] for name, result in project.results().items()}
    assert errors.pop("test_removed") == "ValueError: <redacted>, <redacted>, NEW_KEY"
    assert [error.endswith("<redacted>\\n'") for error in errors.values()] == [True] * 4, errors


def test_a_key_that_changes_is_known_at_once(monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    assert KEY in own_keys()
    monkeypatch.setenv("SERVICE_KEY", KEY[::-1])
    assert KEY[::-1] in own_keys()


@pytest.mark.parametrize("header", ["api-key", "X-Api-Key", "x-goog-api-key"])
def test_a_logged_header_loses_its_key(header):
    from potato_xdist.secrets.in_values import redact_json

    assert redact_json(b'{"%s":"0123abcd"}' % header.encode()) == b'{"%s":"<redacted>"}' % header.encode()
