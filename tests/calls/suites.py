# Quick to import, and all that the SDKs are to us.
ASK = """
import httpx2 as httpx
# The server has no TLS, and to load the certificates would take a fifth of the run.
client = httpx.Client(headers={"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}, timeout=60, verify=False)
def post(prompt, model="gpt-4o-mini", path="/v1/chat/completions", **more):
    return client.post(os.environ["URL"] + path, json={"model": model, "messages": [{"content": prompt}], **more})
def ask(prompt, **more): return post(prompt, **more).raise_for_status().json()["choices"][0]["message"]["content"]
"""
COST = (600 * 15 + 400 * 7.5 + 100 * 60) / 1e8  # of each call to gpt-4o-mini


def judged(count):
    """Each case asks for an answer, and has it judged."""
    return f"""{ASK}
@pytest.mark.parametrize("n", range({count}))
def test_case(potato_eval, n):
    potato_eval.log_outputs(answer := ask(f"question {{n}}"))
    verdict = ask(os.environ.get("JUDGE", "judge") + answer)
    potato_eval.log_feedback("correct", len(verdict) > int(os.environ.get("LONG", 0)))
"""


def usage(project):
    return {
        name: {key: score for key, score in result["scores"].items() if key.startswith("usage.")}
        for name, result in project.results().items()
    }
