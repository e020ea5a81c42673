"""Checks that suites which use real libraries get their serial scores on forked workers.

It is the evidence for potato_xdist/plugin/parallel/forking/libraries.py: each library there must be seen to be shared.
Only the installs use the network. The suites run with telemetry off, and their Python can reach only loopback.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, Project, finish
from model_server import ModelServer
from overlap import MEETING

from potato_xdist.plugin.parallel.forking.libraries import SHAREABLE

# Some pin versions that others refuse.
ENVIRONMENTS = {
    "sdks": "openai anthropic litellm langchain langchain-openai langchain-anthropic langgraph "
    "pydantic-ai-slim[openai] openai-agents boto3 sentry-sdk opentelemetry-sdk pandas python-dotenv",
    "frameworks": "llama-index-core llama-index-llms-openai dspy mlflow chromadb",
    "judges": "deepeval ragas langchain-community<0.4.2",  # ragas 0.4.3 can't import a later one
    "crewai": "crewai",
}
NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "False",
    "AWS_ACCESS_KEY_ID": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SECRET_ACCESS_KEY": "none",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "RAGAS_DO_NOT_TRACK": "true",
    "SENTRY_DSN": "",
    "no_proxy": "*",
}
# Each Python loads this first. It notes which process imports what, and keeps it to loopback.
SITECUSTOMIZE = """
import os, sys
def hear(event, arguments):
    if event == "import" and "." not in arguments[0]:
        with open(LOG, "a") as log: log.write(f"{os.getpid()} {arguments[0]}\\n")
    if event == "socket.getaddrinfo": host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple): host = arguments[1][0]
    else: return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        raise OSError(f"{host} is not loopback")
LOG = os.environ["IMPORTS_LOG"]
sys.addaudithook(hear)
"""
CASES = """
@pytest.mark.parametrize("n", range(8))
def test_case(potato_eval, n, tmp_path):
    answer = ask(f"question {n}", tmp_path)
    potato_eval.log_feedback("correct", "answer" in answer)
    loaded = [name for name in sys.modules if "." not in name]
    note(" ".join([str(os.getpid()), *loaded]))
    meet()
"""
WORKERS = 4


@dataclass
class Suite:
    """`top` goes at the top of the test file. `ask` is the body of a function that answers `question`."""

    environment: str
    top: str
    ask: str
    conftest: str = ""
    options: str = ""


OPENAI = 'return openai.OpenAI().responses.create(model="gpt-4o-mini", input=question).output_text'
MESSAGES = '[{"role": "user", "content": question}]'
SUITES = {
    "openai": Suite("sdks", "import openai", OPENAI),
    "anthropic": Suite(
        "sdks",
        "import anthropic",
        f'return anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages={MESSAGES}).content[0].text',
    ),
    "litellm": Suite(
        "sdks", "import litellm", f'return litellm.completion("gpt-4o-mini", {MESSAGES}).choices[0].message.content'
    ),
    "langchain": Suite(
        "sdks",
        """
        import langgraph.graph
        from langchain.agents import create_agent
        from langchain_anthropic import ChatAnthropic
        from langchain_openai import ChatOpenAI
        """,
        f"""
        reply = ChatAnthropic(model="m", max_tokens=9).invoke(question)
        assert "answer" in reply.content and first_time(reply.id)  # no two workers make the same id
        return create_agent(ChatOpenAI(model="gpt-4o-mini")).invoke({{"messages": {MESSAGES}}})["messages"][-1].content
        """,
    ),
    "llama-index": Suite(
        "frameworks",
        "import llama_index.core\nfrom llama_index.llms.openai import OpenAI",
        'return OpenAI(model="gpt-4o-mini", api_base=os.environ["OPENAI_BASE_URL"]).complete(question).text',
    ),
    "dspy": Suite("frameworks", "import dspy", 'return dspy.LM("openai/gpt-4o-mini", cache=False)(question)[0]'),
    "deepeval": Suite(
        "judges",
        """
        import deepeval, openai
        from deepeval.metrics import ExactMatchMetric
        from deepeval.test_case import LLMTestCase
        """,
        f"""
        assert ExactMatchMetric().measure(LLMTestCase(input=question, actual_output="a", expected_output="a")) == 1
        {OPENAI}
        """,
    ),
    "ragas": Suite(
        "judges",
        "import openai, ragas\nfrom ragas.metrics.collections import ExactMatch",
        f"assert ExactMatch().score(reference=question, response=question).value == 1\n{OPENAI}",
    ),
    "pydantic-ai": Suite(
        "sdks", "import pydantic_ai", 'return pydantic_ai.Agent("openai:gpt-4o-mini").run_sync(question).output'
    ),
    "openai-agents": Suite(
        "sdks", "import agents", 'return agents.Runner.run_sync(agents.Agent(name="a"), question).final_output'
    ),
    "crewai": Suite("crewai", "import crewai", 'return crewai.LLM(model="gpt-4o-mini").call(question)'),
    "boto3": Suite(
        "sdks",
        "import boto3, json",
        """
        client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=os.environ["URL"])
        return client.invoke_model(modelId="m", body=json.dumps({"prompt": question}))["body"].read().decode()
        """,
    ),
    "chromadb": Suite(
        "frameworks",
        "import chromadb",
        """
        documents = chromadb.PersistentClient(folder).create_collection("documents", embedding_function=None)
        documents.add(ids=["a", "b"], embeddings=[[0, 1], [1, 0]], documents=["answer", "other"])
        return documents.query(query_embeddings=[[0.1, 0.9]], n_results=1)["documents"][0][0]
        """,
    ),
    "mlflow": Suite(
        "frameworks",
        "import mlflow",
        """
        mlflow.set_tracking_uri(f"sqlite:///{HERE}/{os.getpid()}.db")
        with mlflow.start_run() as run: mlflow.log_param("reply", "answer")
        assert first_time(run.info.run_id)
        return mlflow.get_run(run.info.run_id).data.params["reply"]
        """,
    ),
    "pandas": Suite(
        "sdks",
        "import numpy, pandas",
        """
        assert first_time(numpy.random.random()) and (numpy.eye(300) @ numpy.eye(300)).sum() == 300
        return pandas.Series(["answer"]).sample().item()
        """,
    ),
    "sentry": Suite(
        "sdks",
        "import conftest, openai, sentry_sdk",
        f"""
        sentry_sdk.capture_message(question)
        assert conftest.EVENTS[-1]["message"] == question
        {OPENAI}
        """,
        conftest="""
        import os, sentry_sdk
        EVENTS = []  # `append` returns None, so nothing is sent
        sentry_sdk.init(dsn="http://key@127.0.0.1:9/1", before_send=lambda event, hint: EVENTS.append(event),
                        send_client_reports=False, auto_session_tracking=False)
        """,
    ),
    "opentelemetry": Suite(
        "sdks",
        "import conftest, openai\nfrom opentelemetry import trace",
        f"""
        with trace.get_tracer("suite").start_as_current_span(question) as span: assert first_time(span.context.trace_id)
        assert trace.get_tracer_provider().force_flush() and conftest.SPANS.get_finished_spans()[-1].name == question
        {OPENAI}
        """,
        conftest="""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(SPANS := InMemorySpanExporter()))
        """,
    ),
    "dotenv": Suite(
        "sdks",
        "import openai",
        OPENAI,
        conftest="import dotenv\ndotenv.load_dotenv(override=True)",
        options="--potato-calls=watch",
    ),
}


def install(folder, name):
    python = folder / name / "bin/python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder / name], check=True)
    packages = ["--editable", f"{REPOSITORY}[calls]", *ENVIRONMENTS[name].split()]
    subprocess.run([*uv, "pip", "install", "--python", python, *packages], check=True)
    return python


def write_project(folder, suite, server):
    project = Project(folder / "project", new_interpreter=True)
    ask = "\ndef ask(question, folder):\n" + textwrap.indent(textwrap.dedent(suite.ask), "    ")
    project.suite(f"import sys\n{textwrap.dedent(suite.top)}\n{MEETING}{ask}\n{CASES}")
    project.write("conftest.py", suite.conftest)
    project.write(".env", "OPENAI_API_KEY=from-the-file" if "dotenv" in suite.conftest else "")
    project.write("../site-packages/sitecustomize.py", SITECUSTOMIZE)
    project.env = server.env | NO_TELEMETRY | {"HOME": folder, "PYTHONPATH": folder / "site-packages"}
    project.env |= {"IMPORTS_LOG": folder / "imports.log", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    return project


def scores(record):
    """Each case's outcome and scores, but for the time that its calls took."""
    return {each["example_id"]: (each["outcome"], each["scores"] | {"usage.seconds": 0}) for each in record["results"]}


def check(python, suite, folder):
    """Returns the listed libraries that were shared, and our notes on those that were not."""
    with ModelServer() as server:
        project = write_project(folder, suite, server)
        command = [python, "-m", "pytest", "-q", "--potato-experiment=d", *suite.options.split()]
        done = finish(project.spawn([*command, f"--potato-concurrency={WORKERS}"], MEET=WORKERS)).expect(0, "8 passed")
        workers = {pid: set(loaded) for pid, *loaded in map(str.split, project.calls())}
        finish(project.spawn(command)).expect(0, "8 passed")
    concurrent, serial = project.records()
    assert scores(concurrent) == scores(serial), f"{scores(concurrent)} are not {scores(serial)}"
    assert serial["aggregate_scores"]["correct"] == 1, "the suite itself is broken"
    assert "were not forked" not in done.out, done.out
    for pid, module in map(str.split, (folder / "imports.log").read_text().splitlines()):
        workers.get(pid, set()).discard(module)
    inherited = set().union(*workers.values())
    return inherited & SHAREABLE.keys(), [line for line in done.out.splitlines() if "each worker imported" in line]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--folder", type=Path, default=REPOSITORY / ".venv/libraries", help="keeps the installs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - SUITES.keys():
        parser.error(f"no suite {', '.join(unknown)}")
    suites = {name: SUITES[name] for name in arguments.names or SUITES}
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "uv"], check=True)
    pythons = {name: install(arguments.folder.absolute(), name) for name in {s.environment for s in suites.values()}}
    seen, has_failed = set(), False
    for name, suite in suites.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                shared, notes = check(pythons[suite.environment], suite, Path(folder))
            except AssertionError as error:
                print(f"{name}: FAILED\n{error}", flush=True)
                has_failed = True
                continue
        seen |= shared
        print(f"{name}: the serial scores, on forks that share {', '.join(sorted(shared))}", *notes, sep=os.linesep)
    if not arguments.names and SHAREABLE.keys() - seen:
        sys.exit(f"listed, but never shared: {', '.join(sorted(SHAREABLE.keys() - seen))}")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
