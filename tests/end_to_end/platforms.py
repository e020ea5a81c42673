"""What each CI system does with its recipe, as far as the tests need it. GitHub is in github_runner.py."""

import os
import re
import shutil
import sys
from pathlib import Path
from string import Template

from harness import REPOSITORY, TEN, Done, Project
from model_server import KEY
from optional import Library

yaml = Library("yaml")

CI = REPOSITORY / "ci"
BASELINE = "evals/baseline.json"
INI = f"[pytest]\npotato_baseline = {BASELINE}\npotato_no_regression = correct\n"
NEEDS_THE_KEY = """\
    assert os.environ["OPENAI_API_KEY"]
    assert n != int(os.getenv("BREAKS", -1))
    if n == int(os.getenv("OUTAGE", -1)):
        raise ConnectionError
"""
BUILDKITE_AGENT = """#!/bin/sh
case "$1" in
  artifact) cp -r "$ARTIFACTS"/. . ;;
  annotate) cat > "$ARTIFACTS/../summary.md" ;;
  cache) buildkite-cache "$2" "$4" ;;
esac
"""
# A restore takes the newest entry whose key agrees up to the fallback limit, and replaces the target with it.
BUILDKITE_CACHE = """#!/usr/bin/env python
import os, pathlib, shutil, sys, yaml
[cache] = yaml.safe_load(open(sys.argv[2]))["caches"]
[target], parts = cache["target_paths"], [part for part in cache["cache_key"] if isinstance(part, dict)]
key = [os.environ[part["env"]] if "env" in part else part["agent"] for part in parts]
needed = 1 + [bool(part.get("fallback_limit")) for part in parts].index(True)
entries = pathlib.Path(os.environ["CACHE"] or sys.exit("no cache store"), *key[:needed])
if sys.argv[1] == "save":
    shutil.copytree(target, entries.joinpath(*key[needed:]))
elif entries.exists():
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(max(entries.iterdir()), target)
"""


def load(recipe):
    return yaml.safe_load((CI / f"{recipe}.yml").read_text())


def checkout(folder):
    project = Project(folder).suite(TEN + NEEDS_THE_KEY, "evals/test_suite.py")
    project.write("pytest.ini", INI)
    project.write("bin/buildkite-agent", BUILDKITE_AGENT).chmod(0o755)
    project.write("bin/buildkite-cache", BUILDKITE_CACHE).chmod(0o755)
    return project


def shell(project, script, **env):
    script = re.sub(r"(?m)^(pip install|python3 -m venv) .*", "", script)
    path = os.pathsep.join([str(project.path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    script = script.replace("--potato-concurrency=16", "")  # workers only cost time here
    return project.shell(script, PATH=path, PYTEST_ADDOPTS="-p xdist -p potato_xdist", **env)


class Pipeline:
    """One run on a CI system. A subclass says what that system does with its recipe."""

    def __init__(self, folder, recipe, baseline, good=10):
        self.folder, self.recipe, self.baseline, self.good = folder, load(recipe), baseline, good
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.summary = folder / "summary.md"
        self.files = {}  # that each checkout has too
        self.key = KEY  # the secret
        self.cache = folder / "cache"  # None if it is out of order
        self.branch, self.build = "main", 0
        self.origin, self.commit = None, "abc"  # without an origin, a checkout is no repository
        self.attempt = 0
        self.parts = {}  # each part's latest attempt
        self.verdict = None

    def run(self, parts=(1, 2), **env):
        """Run these of two parts, and whatever the system then starts by itself."""
        self.attempt += 1
        for part in parts:
            self.parts[part] = self.run_part(part, GOOD=self.good, **env)
        parts_passed = all(done.code == 0 for done in self.parts.values())
        self.verdict = self.after_parts(parts_passed) or self.verdict
        jobs = [*self.parts.values(), *filter(None, [self.verdict])]
        return Done(max(min(done.code, 1) for done in jobs), "".join(done.out for done in jobs))

    def checkout(self, job, clone_options=""):
        folder = self.folder / f"{job}-{self.attempt}"
        if self.origin:
            self.origin.git(f"clone -q {clone_options} {self.origin.path.as_uri()} {folder}")
        self.project = checkout(folder)
        for name, content in self.files.items():
            self.project.write(name, content)
        if self.baseline:
            self.project.write(BASELINE, self.baseline)
        return self.project

    def upload(self, patterns):
        for path in (path for pattern in patterns for path in self.project.path.glob(pattern)):
            target = self.artifacts / path.relative_to(self.project.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copytree(path, target, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, target)

    def download(self):
        shutil.copytree(self.artifacts, self.project.path, dirs_exist_ok=True)

    def save(self, key, path):
        """The first entry under a key stays."""
        if self.cache and (self.project.path / path).exists() and not (self.cache / key).exists():
            shutil.copytree(self.project.path / path, self.cache / key / path)

    def restore(self, patterns):
        """The newest entry that matches the first of these patterns that any does."""
        for pattern in patterns if self.cache else ():
            if entries := list(self.cache.glob(pattern)):
                newest = max(entries, key=lambda entry: entry.stat().st_mtime_ns)
                shutil.copytree(newest, self.project.path, dirs_exist_ok=True)
                return


class GitLab(Pipeline):
    def run_part(self, part, **env):
        self.checkout(part)
        done = self.job("part", CI_NODE_INDEX=part, CI_NODE_TOTAL=2, **env)
        for earlier in self.artifacts.rglob(f"*-{part}of2-*"):  # a retry replaces the job's artifacts
            earlier.unlink()
        self.upload(self.recipe["part"]["artifacts"]["paths"])
        return done

    def after_parts(self, passed):
        # A job that has run is not started again.
        if not self.verdict and (passed or self.recipe["verdict"].get("when") == "always"):
            self.checkout("verdict", "" if self.recipe["verdict"]["variables"]["GIT_DEPTH"] == "0" else "--depth=1")
            self.download()
            return self.job("verdict")

    def job(self, name, **env):
        env |= self.recipe[self.recipe[name]["extends"]]["variables"] | {
            "CI_PIPELINE_ID": "run-7",
            "CI_COMMIT_SHA": self.commit,
            "OPENAI_API_KEY": self.key,
        }
        caches = self.recipe[name].get("cache", [])
        caches = caches if isinstance(caches, list) else [caches]
        for cache in caches:
            if cache.get("policy") != "push":
                self.restore([self.cache_key(key, cache) for key in (cache["key"], *cache.get("fallback_keys", ()))])
        done = shell(self.project, "\n".join(self.recipe[name]["script"]), **env)
        for cache in caches if self.cache else ():
            if cache.get("policy") != "pull" and (done.code == 0 or cache.get("when") == "always"):
                key = self.cache_key(cache["key"], cache)
                shutil.rmtree(self.cache / key, ignore_errors=True)
                self.save(key, *cache["paths"])
        return done

    def cache_key(self, key, cache):
        is_protected = self.branch == "main" and not cache.get("unprotect")
        key = Template(key).substitute(CI_COMMIT_REF_SLUG=self.branch, CI_DEFAULT_BRANCH="main")
        return f"{key}-{'protected' if is_protected else 'non_protected'}"


class CircleCI(Pipeline):
    def run_part(self, part, **env):
        return self.job("part", part, CIRCLE_NODE_INDEX=part - 1, CIRCLE_NODE_TOTAL=2, **env)

    def after_parts(self, passed):
        return self.job("verdict", "verdict") if passed else None

    def job(self, name, folder, **env):
        self.checkout(folder)
        env |= self.recipe["executors"]["evals"]["environment"]
        env |= {"CIRCLE_WORKFLOW_WORKSPACE_ID": "run-7", "CIRCLE_SHA1": self.commit, "OPENAI_API_KEY": self.key}
        done = Done(0, "")
        for step in self.recipe["jobs"][name]["steps"]:
            if "save_cache" in step and (done.code == 0 or step["save_cache"].get("when") == "always"):
                self.save(self.cache_key(step["save_cache"]["key"]), *step["save_cache"]["paths"])
            if done.code:
                continue
            if "run" in step:
                done = shell(self.project, step["run"], **env)
            if "restore_cache" in step:
                self.restore([f"{self.cache_key(key)}*" for key in step["restore_cache"]["keys"]])
            if "persist_to_workspace" in step:
                self.upload(step["persist_to_workspace"]["paths"])
            if "attach_workspace" in step:
                self.download()
        return done

    def cache_key(self, key):
        return key.replace("{{ .Branch }}", self.branch).replace("{{ .BuildNum }}", str(self.build))


class Buildkite(Pipeline):
    def run_part(self, part, **env):
        step = self.recipe["steps"][0]
        done = self.job(step, part, BUILDKITE_PARALLEL_JOB=part - 1, BUILDKITE_PARALLEL_JOB_COUNT=2, **env)
        self.upload([step["artifact_paths"]])
        return done

    def after_parts(self, passed):
        return self.job(self.recipe["steps"][1], "verdict", ARTIFACTS=self.artifacts, CACHE=self.cache or "")

    def job(self, step, folder, **env):
        env |= step["env"] | {"BUILDKITE_BUILD_ID": "run-7", "BUILDKITE_COMMIT": self.commit}
        env |= {"BUILDKITE_BRANCH": self.branch, "BUILDKITE_PIPELINE_DEFAULT_BRANCH": "main"}
        env |= {"BUILDKITE_JOB_ID": self.build}
        env |= dict.fromkeys(step.get("secrets", []), self.key)
        return shell(self.checkout(folder), step["command"].replace("$$", "$"), **env)
