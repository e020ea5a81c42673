"""The steps of the GitHub Action that are not other actions: `install`, `plan`, `keep` and `comment`.

Only `plan` and `keep` may import more than the standard library, since the others also run where nothing is installed.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

STORE, REPORT = "eval_store", "report.html"
DEFAULTED = ("experiment", "calls")  # the settings that the action gives, unless the user has
LONGEST_COMMENT = 65_000  # bytes; GitHub refuses one of over 65,536 characters
COMMENTS_A_PAGE = 100

# For each input, the pattern of its values, and what to write instead of another.
VALID = {
    # Capitals only, or a key that was given in place of its name could be quoted in the comment as "not set".
    "secrets": (r"\s*([A-Z_][A-Z\d_]*(\s+|$))*", "the names of variables, in capitals, as in OPENAI_API_KEY"),
    "part": (r"(\d+/\d+)?", "I/N, as in 1/3"),
    "merge": (r"(success|failure|cancelled|skipped)?", "the result of the parts' job, as in needs.part.result"),
    "name": (r"\w[\w.-]{0,99}", "up to 100 letters, digits, dots, dashes and underscores"),
    "public-cases": (r"true|false", "true or false"),
    "comment": (r"true|false", "true or false"),
    "working-directory": (r"[^\r\n]+", "a folder of the checkout"),
}


class StepError(Exception):
    """Why the step fails, in words for the user."""


@dataclass
class Inputs:
    """The action's inputs, which action.yml describes."""

    args: list[str]
    secrets: list[str]
    part: str
    merge: str
    name: str
    public_cases: bool
    folder: Path

    @classmethod
    def checked(cls) -> Inputs:
        given = given_inputs()
        for name, (pattern, wanted) in VALID.items():
            if not re.fullmatch(pattern, given[name], re.ASCII):
                raise StepError(f"The input `{name}` must be {wanted}.")
        if given["part"] and given["merge"]:
            raise StepError("Give `part` to the jobs of the matrix, and `merge` to one later job, but not both.")
        folder = Path(given["working-directory"])
        if not folder.is_dir():
            raise StepError("The input `working-directory` names no folder. Run actions/checkout first.")
        try:
            args = shlex.split(given["args"])
        except ValueError as error:
            raise StepError(f"The input `args` must be quoted as in a shell: {error}.") from None
        is_public = given["public-cases"] == "true"
        return cls(args, given["secrets"].split(), given["part"], given["merge"], given["name"], is_public, folder)


def given_inputs() -> dict[str, str]:
    """GitHub takes an input's name in any case."""
    return {name.lower(): value for name, value in json.loads(os.environ["ACTION_INPUTS"]).items()}


def event() -> Any:
    """What GitHub says of the push or pull request that started the run."""
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def shared_file(name: str) -> Path:
    """A file that one step leaves for another. action.sh knows them too."""
    folder = Path(os.environ["RUNNER_TEMP"], "potato-xdist")
    folder.mkdir(exist_ok=True)
    return folder / name


def install() -> None:
    """Install the package from the action's own checkout, so that the two are always of one version."""
    shared_file("summary.md").unlink(missing_ok=True)  # of another gate in this job
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the runner's Python
        raise StepError("potato-xdist needs Python 3.11 or later. Run actions/setup-python first.")
    secrets = Inputs.checked().secrets
    if find_spec("pip") or not shutil.which("uv"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes environments without pip
        installer = ["uv", "pip", "install", "--python", sys.executable]
    without_secrets = {name: value for name, value in os.environ.items() if name not in secrets}
    if subprocess.run([*installer, f"{Path(__file__).resolve().parents[1]}[calls]"], env=without_secrets).returncode:
        raise StepError("No evals ran: potato-xdist could not be installed. See the job's log.")


@dataclass
class Project:
    """What the project's pytest configuration says."""

    own_settings: set[str]  # those of the action's defaults that its ini file sets
    results: Path | None  # where an unsplit run keeps its results

    @classmethod
    def read(cls, inputs: Inputs) -> Project:
        """Start pytest just far enough to find the ini file. No installed plugin, conftest.py or test is loaded."""
        import pytest

        from potato_xdist.plugin.startup import cache_dir

        project = cls(set(), None)

        class Reader:
            def pytest_addoption(self, parser: pytest.Parser) -> None:
                for name in DEFAULTED:
                    parser.addini(f"potato_{name}", "")

            @pytest.hookimpl(tryfirst=True)
            def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
                project.own_settings = {name for name in DEFAULTED if early_config.getini(f"potato_{name}")}
                project.results = (cache := cache_dir(early_config)) and cache / "d" / "potato-xdist"
                raise InterruptedError

        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        # Besides the reader's own exception, this hides a wrong configuration. The real run is the one to report that.
        with contextlib.chdir(inputs.folder), contextlib.suppress(Exception):
            pytest.main(list(inputs.args), plugins=[Reader()])
        return project


def plan() -> None:
    """Choose the command and its variables for action.sh, and the caches and artifacts for action.yml."""
    inputs = Inputs.checked()
    if unset := [name for name in inputs.secrets if not os.environ.get(name)]:
        # This fails, since a skipped check would count as passed.
        raise StepError(
            f"No evals ran: the secret {unset[0]} is not set. Add it to the repository's secrets, and to the step's "
            "`env`. A pull request from a fork gets no secrets, so review it and push its commits to a branch of this "
            "repository."
        )
    project = Project(set(), None) if inputs.merge else Project.read(inputs)
    outputs = what_to_keep(inputs, project)

    variables = {"STORE": STORE, "STORAGE": "file"}
    if inputs.merge:
        command = ["potato-xdist", "merge", f"--report={REPORT}", *inputs.args]
    else:
        own = f"--potato-shard={inputs.part}" if inputs.part else f"--potato-report={REPORT}"
        command = ["pytest", own, *inputs.args]
        variables |= default_settings(inputs, project)
        if "results-from" in outputs or "earlier-shards" in outputs:
            variables["RESUME"] = "true"
    if "report-artifact" in outputs:
        variables["ARTIFACT"] = outputs["report-artifact"]

    write_words("command", command)
    write_words("variables", (f"POTATO_EVAL_{name}={value}" for name, value in variables.items()))
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def write_words(name: str, words: Iterable[str]) -> None:
    shared_file(name).write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))


def default_settings(inputs: Inputs, project: Project) -> dict[str, str]:
    """The settings that the action gives where the user has given none."""
    if inputs.part:
        calls = "watch"
    elif os.environ["GITHUB_EVENT_NAME"] in ("pull_request", "merge_group"):
        calls = "reuse"  # it pays only for the requests that it changes
    else:
        calls = "refresh"  # this notices a change at the provider, and fills the cache
    return {
        name.upper(): value
        for name, value in zip(DEFAULTED, (inputs.name, calls), strict=True)
        if name not in project.own_settings and not os.environ.get(f"POTATO_EVAL_{name.upper()}")
    }


def what_to_keep(inputs: Inputs, project: Project) -> dict[str, str]:
    """The plan's outputs. A cache is saved under its `-key`, and restored from the newest that starts as `-from`."""
    run, attempt = os.environ["GITHUB_RUN_ID"], os.environ["GITHUB_RUN_ATTEMPT"]
    is_retry = attempt != "1"
    outputs = {"store": os.path.relpath(inputs.folder / STORE), "report": os.path.relpath(inputs.folder / REPORT)}

    if inputs.part:
        shards = f"{inputs.name}-shards-{inputs.part.partition('/')[0]}-attempt-"
        outputs["shards-artifact"] = shards + attempt
        if is_retry:
            outputs["earlier-shards"] = f"{shards}*"
        return outputs
    if inputs.merge:
        outputs["all-shards"] = f"{inputs.name}-shards-*"

    gate = f"{inputs.name}-{gate_id(inputs.name)}"
    # The history holds only ids and scores, and changes no verdict.
    outputs["history-key"], outputs["history-from"] = f"{gate}-history-{run}-{attempt}", f"{gate}-history-"

    # All the rest holds inputs and outputs. Whoever can read a repository can download its artifacts, and a fork's
    # pull request can read its caches.
    repository = event().get("repository", {})
    is_private = repository.get("private") is True
    if not (inputs.public_cases or is_private):
        return outputs
    if is_private:
        outputs["before-from"] = f"{gate}-before-"
        if os.environ.get("GITHUB_REF") == f"refs/heads/{repository.get('default_branch')}":
            outputs["before-key"] = f"{gate}-before-{run}-{attempt}"
    outputs["report-artifact"] = f"{inputs.name}-report-attempt-{attempt}"
    if inputs.merge:
        return outputs

    # A retry replays only what its own run saved. Say that attempt 1 found no cache, asked the model, and was red. If
    # attempt 2 could take the answers of another run, from when the model was better, it would be green.
    outputs["answers-key"] = f"{gate}-answers-{run}-{attempt}"
    outputs["answers-from"] = f"{gate}-answers-{run}-" if is_retry else f"{gate}-answers-"
    if project.results:
        outputs["results"] = os.path.relpath(project.results)
        outputs["results-key"] = f"{gate}-results-{run}-{attempt}"
        if is_retry:
            outputs["results-from"] = f"{gate}-results-{run}-"
    return outputs


def keep() -> None:
    """Put this run's record, if it is green, where later runs look for the earlier outputs and steps.

    That is apart from the store's own records, so that it can't become `latest` and change a verdict.
    """
    from potato_xdist.store.backends import FileStore
    from potato_xdist.store.before import BROUGHT_RECORDS

    store = Inputs.checked().folder / STORE
    records = FileStore(store).records()
    if not records or records[0].verdict != "passed" or records[0].is_sample:
        return
    shutil.rmtree(store / BROUGHT_RECORDS, ignore_errors=True)
    (store / BROUGHT_RECORDS).mkdir()
    shutil.copy(records[0].location, store / BROUGHT_RECORDS)
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.write("is-kept=true\n")


def gate_id(name: str) -> str:
    """Tells this gate from the repository's others, in characters that suit a cache's key and an HTML comment."""
    return hashlib.sha256(json.dumps([os.environ["GITHUB_WORKFLOW"], name]).encode()).hexdigest()[:12]


def comment() -> None:
    """Put the job summary in this gate's one comment. That is done after any failure, so no old verdict stays."""
    inputs = given_inputs()
    mark = f"<!-- potato-xdist: {gate_id(inputs['name'])} -->\n"
    body = mark
    if inputs["merge"] not in ("", "success"):
        body += "**The job of a part did not succeed, so the check is red.**\n\n"
    summary = shared_file("summary.md").read_bytes() if shared_file("summary.md").exists() else b""
    if len(summary) > LONGEST_COMMENT:
        body += "This is cut short. The job's summary has all of it.\n\n"
        summary = summary[:LONGEST_COMMENT].rpartition(b"\n")[0]
    body += summary.decode(errors="replace") or "## The evals have no summary. See the job's log."

    comments = f"issues/{event()['pull_request']['number']}/comments"
    try:
        if earlier := find_comment(comments, mark):
            ask_github("PATCH", f"issues/comments/{earlier}", {"body": body})
        else:
            ask_github("POST", comments, {"body": body})
    except (OSError, ValueError) as error:
        print(
            f"::warning::No comment was written ({one_line(str(error))}). It needs `pull-requests: write`, which a "
            "fork never has. The verdict is the same, and is in the job's summary."
        )


def find_comment(comments: str, mark: str) -> int | None:
    """The id of our comment. A person's that quotes the mark is not ours."""
    for page in itertools.count(1):
        found = ask_github("GET", f"{comments}?per_page={COMMENTS_A_PAGE}&page={page}")
        for each in found:
            if (each["user"] or {}).get("login") == "github-actions[bot]" and each["body"].startswith(mark):
                return int(each["id"])
        if len(found) < COMMENTS_A_PAGE:
            break
    return None


def ask_github(method: str, path: str, content: object = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        json.dumps(content).encode() if content else None,
        {"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
        method=method,
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['ACTION_TOKEN']}")
    with urllib.request.urlopen(request, timeout=30) as response:
        return json.load(response)


def one_line(text: str) -> str:
    """A new line in the log could start a command to the runner."""
    return " ".join(text.split())


if __name__ == "__main__":
    try:
        {"install": install, "plan": plan, "keep": keep, "comment": comment}[sys.argv[1]]()
    except StepError as error:
        shared_file("summary.md").write_text(f"## The evals failed\n\n{error}\n", encoding="utf-8")
        print(f"::error::{error}")
        sys.exit(1)
