from potato_xdist.redaction import is_secret_name


def test_names_of_secrets_and_of_ordinary_settings():
    secret = """OPENAI_API_KEY api_key --api-key apiKey APIKey x-api-key OPENAI_KEY API_KEY_2 API_KEYS HF_TOKEN GHTOKEN
    GITHUB_TOKEN_PROD PGPASSWORD DB_PASS MYSQL_PWD AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY clientSecret BASIC_AUTH"""
    ordinary = """MAX_TOKENS max_new_tokens --max-token TOKENIZER TOKENIZERS_PARALLELISM TOKEN_LIMIT EOS_TOKEN KEYWORDS
    AUTHOR GIT_AUTHOR_NAME MONKEY PWD OLDPWD SORT_KEY API_KEY_FILE AUTH_MODE SECRETARY MODEL PASS_RATE keyword"""
    assert [name for name in secret.split() if not is_secret_name(name)] == []
    assert [name for name in ordinary.split() if is_secret_name(name)] == []
