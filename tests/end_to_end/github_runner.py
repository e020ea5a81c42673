"""Runs a workflow and our action as GitHub would, with folders for caches and artifacts and a loopback API."""

import functools
import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from harness import REPOSITORY, Done
from optional import Library
from platforms import Pipeline, shell

yaml = Library("yaml")

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
US = "OWNER/potato-xdist@REF"
TOKEN = "the-jobs-token"


class Api(HTTPServer):
    """The comments of pull request 7 in the repository o/r."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Comments)
        self.comments = []
        self.may_write = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, login, body):
        self.comments.append({"id": len(self.comments) + 1, "user": {"login": login}, "body": body})


class Comments(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        assert address.path == "/repos/o/r/issues/7/comments"
        query = {name: int(value) for name, [value] in parse_qs(address.query).items()}
        size = min(query.get("per_page", 30), 100)
        self.answer(200, self.server.comments[(query.get("page", 1) - 1) * size :][:size])

    def do_POST(self):
        assert self.path == "/repos/o/r/issues/7/comments"
        if body := self.allowed_body():
            self.server.add("github-actions[bot]", body)
            self.answer(201, self.server.comments[-1])

    def do_PATCH(self):
        comment = self.server.comments[int(self.path.removeprefix("/repos/o/r/issues/comments/")) - 1]
        if body := self.allowed_body():
            comment["body"] = body
            self.answer(200, comment)

    def allowed_body(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        if not self.server.may_write or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(403, {"message": "Resource not accessible by integration"})
        return body if len(body) <= 65_536 else self.answer(422, {"message": "Body is too long"})

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


def evaluate(expression, context):
    """As much of GitHub's expressions as we use: names, comparisons with a text, and `&&`."""
    if " && " in expression:
        return all(evaluate(each, context) for each in expression.split(" && "))
    if match := re.fullmatch(r"(\S+) ([=!])= '(.*)'", expression):
        return (evaluate(match[1], context) == match[3]) == (match[2] == "=")
    return context.get(expression, "") if expression.startswith("steps.") else context[expression]


def expand(value, context):
    def text(value):
        return str(value).lower() if isinstance(value, bool) else str(value)

    if isinstance(value, dict):
        return {name: expand(each, context) for name, each in value.items()}
    return re.sub(r"\$\{\{ (.+?) }}", lambda match: text(evaluate(match[1], context)), text(value))


class GitHubMatrix(Pipeline):
    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        self.event, self.is_private = "pull_request", True
        self.api = None  # without one, the comment's step is left out
        self.inputs = {}  # on top of the recipe's
        self.installs = False  # the package is there already

    def run_part(self, part, **env):
        return self.job("part", {"matrix.part": part, "strategy.job-total": 2}, **env)

    def after_parts(self, passed):
        return self.job("verdict", {"needs.part.result": "success" if passed else "failure"})

    def job(self, name, context, **env):
        steps = self.recipe["jobs"][name]["steps"]
        clone = steps[0]["with"]
        options = f"--filter={clone['filter']}" if clone.get("fetch-depth") == 0 else "--depth=1"
        project = self.checkout(f"{name}-{context.get('matrix.part')}", options)
        context |= {"secrets.OPENAI_API_KEY": self.key, "github.token": TOKEN, "github.event_name": self.event}

        [use] = [step for step in steps if step.get("uses") == US]
        inputs = {name: each["default"] for name, each in ACTION["inputs"].items()}
        assert use["with"].keys() <= inputs.keys()
        inputs |= expand(use["with"], context) | self.inputs
        inputs["args"] = inputs["args"].replace("--potato-concurrency=16", "")  # workers only cost time here
        context |= {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {"toJSON(inputs)": json.dumps(inputs), "always()": True}

        env |= self.variables(project.path.with_name(f"temp-{project.path.name}")) | expand(use.get("env", {}), context)
        job = Done(0, "")
        for step in ACTION["runs"]["steps"]:
            condition = step.get("if", "")
            if (job.code and "always()" not in condition) or (condition and not evaluate(condition, context)):
                continue
            done = self.script(step, context, env) if "run" in step else self.use(step, context)
            context[f"steps.{step.get('id')}.outcome"] = "failure" if done.code else "success"
            job = Done(job.code or (0 if step.get("continue-on-error") else done.code), job.out + done.out)
        return job

    def variables(self, temp):
        temp.mkdir()
        event = {"repository": {"private": self.is_private, "default_branch": "main"}, "pull_request": {"number": 7}}
        (temp / "event.json").write_text(json.dumps(event))
        self.summary.write_text("")
        return {
            "GITHUB_ACTION_PATH": REPOSITORY,
            "GITHUB_API_URL": f"http://127.0.0.1:{self.api.server_port}" if self.api else "",
            "GITHUB_EVENT_NAME": self.event,
            "GITHUB_EVENT_PATH": temp / "event.json",
            "GITHUB_OUTPUT": temp / "output",
            "GITHUB_REF": "refs/pull/7/merge" if self.event == "pull_request" else f"refs/heads/{self.branch}",
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_RUN_ATTEMPT": self.attempt,
            "GITHUB_RUN_ID": f"run-{7 + self.build}",
            "GITHUB_SHA": self.commit,
            "GITHUB_STEP_SUMMARY": self.summary,
            "GITHUB_WORKFLOW": self.recipe["name"],
            "RUNNER_TEMP": temp,
            "no_proxy": "127.0.0.1",
        }

    def script(self, step, context, env):
        script = step["run"]
        if (script.endswith(" install") and not self.installs) or (script.endswith(" comment") and not self.api):
            return Done(0, "")
        env["GITHUB_OUTPUT"].write_text("")
        own = expand(step.get("env", {}) | {"FOLDER": step.get("working-directory", ".")}, context)
        script = script.replace('python "$GITHUB_ACTION_PATH', 'run_script "$GITHUB_ACTION_PATH')  # It starts sooner.
        done = shell(self.project, f'set -o pipefail; cd "$FOLDER"\n{script}', **env, **own)
        for line in env["GITHUB_OUTPUT"].read_text().splitlines():
            name, _, value = line.partition("=")
            context[f"steps.{step['id']}.outputs.{name}"] = value
        return done

    def use(self, step, context):
        name, settings = step["uses"].partition("@")[0].removeprefix("actions/"), expand(step["with"], context)
        if name.startswith("cache/") and not self.cache:
            return Done(1, "")
        {
            "cache/restore": self.restore_cache,
            "cache/save": lambda settings: self.save(f"{self.branch}/{settings['key']}", settings["path"]),
            "upload-artifact": self.upload_artifact,
            "download-artifact": self.download_artifacts,
        }[name](settings)
        return Done(0, "")

    def restore_cache(self, settings):
        keys = (settings["key"], settings["restore-keys"])
        self.restore([f"{branch}/{key}*" for branch in (self.branch, "main") for key in keys])

    def upload_artifact(self, settings):
        paths = [self.project.path / path for path in settings["path"].splitlines()]
        artifact = self.artifacts / settings["name"]
        assert not artifact.exists()
        for path in filter(os.path.exists, paths):
            artifact.mkdir(exist_ok=True)
            copy = functools.partial(shutil.copytree, dirs_exist_ok=True) if path.is_dir() else shutil.copy
            copy(path, artifact / path.relative_to(os.path.commonpath(paths)))

    def download_artifacts(self, settings):
        for artifact in self.artifacts.glob(settings["pattern"]):
            folder = "" if settings.get("merge-multiple") == "true" else artifact.name
            shutil.copytree(artifact, self.project.path / settings["path"] / folder, dirs_exist_ok=True)


class GitHubSingle(GitHubMatrix):
    def run(self, **env):
        self.attempt += 1
        done = self.job("evals", {}, GOOD=self.good, **env)
        return Done(min(done.code, 1), done.out)
