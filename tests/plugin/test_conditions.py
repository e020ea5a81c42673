"""Resume and `merge` never mix results from different code or settings, and refuse nothing else."""

import os
import shutil
import time

import pytest
from harness import Project

RESUME = "--potato-resume"
SUITE = """
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", 1)
"""
CONFTEST = """
import uuid
def pytest_addoption(parser):
    parser.addoption("--model", default="good")
    parser.addoption("--rules")
    parser.addoption("--api-key")
    parser.addoption("--label", default=str(uuid.uuid4()))
    parser.addoption("--nonce")
    parser.addini("style", "", default="brief")
def pytest_configure(config):
    config.option.nonce = str(uuid.uuid4())
"""
AGENT = """
import os, uuid
os.environ["CONVERSATION"] = str(uuid.uuid4())
VERSION, URL = os.environ.get("AGENT_VERSION"), os.environ.get("DATABASE_URL")
KEY, SHARD, ATTEMPT = os.getenv("OPENAI_API_KEY"), os.getenv("SHARD"), os.getenv("GITHUB_RUN_ATTEMPT")
"""
LAZY = """
class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="bot_")
    tone: str = "kind"
class Search(BaseSettings):
    depth: int = 1
STRATEGY = os.environ["STRATEGY"]
"""
WRITES = """
    import sqlite3, uuid
    for name in ("last.json", "tracked.txt", f"answer{n}.py", "last_prompt.txt"):
        (HERE / name).write_text(f"# {uuid.uuid4()}")
    with sqlite3.connect(HERE / "memory") as db:
        db.execute(f"create table t{uuid.uuid4().hex} (x)")
"""


def agent_project(project, suite=SUITE):
    project.suite("import agent\n" + suite).write("conftest.py", CONFTEST)
    project.write("agent.py", AGENT)
    project.write("lazy.py", LAZY)
    project.write("prompts/system.txt", "Be brief.")
    return project


def in_git(project):
    project.git("init -q")
    project.git("add -A")
    project.git("commit -q -m first")


def test_resume_names_each_setting_that_differs_and_can_be_told_to_allow_it(project):
    agent_project(project).write("ask.sh", 'echo "$FLAVOUR"')
    in_git(project)
    project.write(".env", "REGION=eu\nOPENAI_API_KEY=one\n")
    project.pytest(MODEL="good", AGENT_VERSION=1, TF_BUILD="True").expect(0)
    project.write(".env", "REGION=us\nOPENAI_API_KEY=two\n")
    now = dict.fromkeys(["MODEL", "STRATEGY", "bot_tone", "DEPTH", "FLAVOUR", "OPENAI_BASE_URL"], "bad")
    done = project.pytest(f"{RESUME} --model=bad -o style=long -n 1", TF_BUILD="True", **now)
    done.expect(4, "can't resume", "option --model", "ini key style", "--potato-may-differ=--model")
    done.expect(4, *(f"variable {name}" for name in [*now, "AGENT_VERSION", "REGION in .env"]))
    allow = "--potato-may-differ=--model --potato-may-differ='AGENT_*' --potato-may-differ=REGION"
    project.pytest(f"{RESUME} --model=bad {allow}", MODEL="good").expect(0, "kept 4", "allowed to differ")


def test_another_terminal_key_or_pace_resumes_and_no_secret_is_stored(project):
    def run(arguments, secret, **env):
        url = f"postgres://me:{secret}@db/x?api_key={secret}"
        arguments += f" --potato-shard=1/1 --api-key={secret} --model=m"
        plugins = "-p xdist -p potato_xdist -p pytest_timeout -p pytest_rerunfailures -p pytest_cov -p asyncio"
        return project.pytest(arguments, plugins=plugins, OPENAI_API_KEY=secret, DATABASE_URL=url, **env)

    agent_project(project)
    run("", "hunter2", NEWTERM_WINDOW=1, GITHUB_RUN_ATTEMPT=1).expect(0)
    other = {"NEWTERM_WINDOW": 2, "VIRTUAL_ENV_PROMPT": "x", "GITHUB_RUN_ATTEMPT": 2, "LLM_CONCURRENCY": 9}
    tools = "-n 2 -x -vv --tb=line --timeout=99 --reruns=1 --cov-report=xml --junitxml=j.xml -o log_level=INFO"
    tools += " --asyncio-mode=auto -o addopts=-ra"
    run(f"{RESUME} {tools} --potato-concurrency=2", "swordfish", **other).expect(0, "kept 4")
    stored = "".join(shard.read_text() for shard in project.shards())
    assert "DATABASE_URL" in stored
    assert not [word for word in ("hunter2", "OPENAI_API_KEY", "api-key", "postgres") if word in stored]


@pytest.mark.parametrize("git", ["none", "works", "refuses", "not installed"])
def test_an_edit_stops_a_resume_and_a_merge(project, git):
    agent_project(project)
    if git != "none":
        in_git(project)
    env = {"refuses": {"GIT_TEST_ASSUME_DIFFERENT_OWNER": 1}, "not installed": {"PATH": ""}}.get(git, {})
    if git == "refuses":
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
    first, _ = project.parts(2, **env)
    assert ("the commit isn't recorded" in first.out) == bool(env)
    assert ("safe.directory" in first.out) == (git == "refuses")
    project.command("merge").expect(0, "4 of 4")
    project.write("lazy.py", LAZY + "X = 1")
    project.write("prompts/system.txt", "Be long..")
    project.write("prompts/new.txt", "Be kind.")
    edited = ("file lazy.py", "file prompts/system.txt", "file prompts/new.txt")
    project.pytest(f"--potato-shard=1/2 {RESUME}", **env).expect(4, *edited)
    project.pytest("--potato-shard=1/2", **env).expect(0)
    project.command("merge").expect(3, "parts 1 and 2", *edited, "--may-differ=lazy.py")
    project.command("merge --may-differ=prompts --may-differ='*.py'").expect(0, "allowed to differ")


def test_parts_with_different_settings_do_not_merge(project):
    agent_project(project)
    project.pytest("--potato-shard=1/2", MODEL="good", STRATEGY="a").expect(0)
    project.pytest("--potato-shard=2/2 --model=bad", MODEL="bad").expect(0)
    project.command("merge").expect(3, "option --model", "variable MODEL", "variable STRATEGY")
    project.pytest("--potato-shard=2/2 --potato-may-differ=STRATEGY", MODEL="good").expect(0)
    project.command("merge").expect(0, "allowed to differ between the parts: the variable STRATEGY")


@pytest.mark.parametrize("git", [True, False])
def test_parts_from_different_runners_merge(project, tmp_path_factory, git):
    agent_project(project).suite(SUITE, "test_more.py")
    if git:
        in_git(project)
    for part, tests in enumerate(["test_suite.py", "test_more.py"], 1):
        path = tmp_path_factory.mktemp("runner")
        runner = Project(shutil.copytree(project.path, path, dirs_exist_ok=True))
        runner.write(f"get-pip{part}.py", "stray")
        runner.write("runner-info.dat", str(part))
        runner.write(f"lib/site-packages/uuid-{part}.0.dist-info/METADATA", "")
        arguments = f"{tests} --potato-shard={part}/2 --potato-presplit --rules={path}/prompts/system.txt"
        env = {"SHARD": part, "CI_NODE_INDEX": part, "RUNNER_NAME": part, "AGENT_VERSION": path / "v1"}
        runner.pytest(f"{arguments} -o pythonpath=lib/site-packages --potato-store={path.parent}/{git}", **env).expect(
            0
        )
    project.command(f"merge {path.parent}/{git}").expect(0, "8 of 8")


@pytest.mark.parametrize("git", [True, False])
def test_what_a_run_writes_is_no_edit_but_an_edit_while_it_runs_is(project, git):
    edit = "    if os.path.exists(HERE / 'edit.log'): os.system('echo more >> rules.txt')\n"
    agent_project(project, SUITE + WRITES + edit + "    if n == 1 and first_time(): die()\n")
    for name in ("tracked.txt", "last.json", "rules.txt"):
        project.write(name, "old")
    if git:
        in_git(project)
    project.pytest().expect(-9)
    project.pytest(RESUME).expect(0, "kept 1")
    project.parts(2, "-n 1")
    project.command("merge").expect(0, "4 of 4")
    project.write("edit.log", "")
    project.parts(2)
    assert "last.json" not in project.command("merge").expect(3, "file rules.txt").out


def test_code_that_git_does_not_see_counts(project, tmp_path_factory):
    library, module = (Project(tmp_path_factory.mktemp(name)) for name in ("library", "module"))
    edits = [library.write(name, "") for name in ("bot/__init__.py", "bot/later.py", "bot/prompt.md")]
    module.write("tool.py", "")
    in_git(module)
    project.suite("import bot\n" + SUITE).write(".gitignore", "local/\n")
    project.git("init -q")
    project.git(f"-c protocol.file.allow=always submodule -q add {module.path} vendor")
    in_git(project)
    edits += [project.write(name, "# one") for name in ("local/agent.py", "vendor/tool.py")]
    edits.append(Project(tmp_path_factory.mktemp("elsewhere")).write("given.txt", "# one"))
    arguments = f"{RESUME} -o pythonpath={library.path}"
    project.pytest(arguments, PROMPT_FILE=edits[-1]).expect(0)
    project.write("vendor/run.log", "")
    project.pytest(arguments, PROMPT_FILE=edits[-1]).expect(0, "kept 4")
    for path in edits:
        path.write_text("# two")
    project.pytest(arguments, PROMPT_FILE=edits[-1]).expect(4, *(f"{path.parent.name}/{path.name}" for path in edits))


def test_an_upgrade_stops_a_resume_only_if_the_suite_imports_the_package(project):
    def install(name, module, version):
        for old in project.path.glob(f"site-packages/{name}-*"):
            shutil.rmtree(old)
        project.write(f"site-packages/{name}-{version}.dist-info/RECORD", f"{module}.py,,\n")
        project.write(f"site-packages/{module}.py", "")

    project.suite(SUITE + "    import sdk\n").write("pytest.ini", "[pytest]\npythonpath = site-packages")
    install("model_sdk", "sdk", 1)
    install("linter", "linter", 1)
    project.pytest().expect(0)
    install("linter", "linter", 2)
    project.pytest(RESUME).expect(0, "kept 4")
    install("model_sdk", "sdk", 2)
    project.pytest(RESUME).expect(4, "package model_sdk")


def test_in_a_crowded_folder_the_search_is_bounded_and_finds_the_suite(project):
    for number in range(2_100):
        project.write(f"archive/{number}.py", "#")
    os.mkfifo(project.path / "pipe")
    (project.path / "loop").symlink_to(project.path)
    project.suite(SUITE, "work/evals/test_suite.py").write("work/evals/rules.txt", "one")
    project.pytest("work").expect(0)
    project.pytest(f"work {RESUME}").expect(0, "kept 4", "too many files")
    project.write("work/evals/rules.txt", "two")
    project.pytest(f"work {RESUME}").expect(4, "file work/evals/rules.txt")


def test_a_run_of_the_first_release_can_not_be_resumed(project):
    from potato_xdist.shards.entries import CONTROLLER
    from potato_xdist.shards.files import ShardWriter
    from potato_xdist.shards.jobs import find_jobs

    project.suite(SUITE).pytest("--potato-shard=1/1").expect(0)
    (job,) = find_jobs([project.store]).jobs.values()
    job.head.conditions = None
    job.files[CONTROLLER].path.unlink()
    ShardWriter(job.files[CONTROLLER].path, job.head).close()
    project.pytest(f"--potato-shard=1/1 {RESUME}").expect(4, "didn't record its settings")


def test_what_a_resume_allowed_is_noted_ever_after(project):
    resume, note = f"{RESUME} --potato-shard=1/1", "allowed to differ from the resumed run: the variable MODEL"
    assert note not in project.suite(SUITE).pytest(resume, MODEL="a").out
    project.pytest(f"{resume} --potato-may-differ=MODEL", MODEL="b").expect(0, note)
    project.pytest(resume, MODEL="b").expect(0, note)
    project.command("merge").expect(0, note)


def test_a_key_that_is_no_secret_is_compared(project):
    def run(model, n):
        secrets = {"LLM_API_KEY": f"word{n}", "MODEL_HUB_KEY": f"a8Fk2Lq9Zx7Bw{n}p", "JUDGE_KEY": f"sk-old{n}"}
        return project.pytest(RESUME, MODEL_KEY=f"a-model-with-a-long-name-{model}", **secrets)

    project.suite(SUITE)
    run("good", 1).expect(0)
    run("good", 2).expect(0, "kept 4")
    run("bad", 2).expect(4, "variable MODEL_KEY")


@pytest.mark.parametrize("how", ["", "-n 1"])
def test_secrets_of_env_files_options_and_ini_keys_are_not_stored(project, how):
    secrets = ["a8Fk2Lq9Zx7Bw1p", "Qm4Rt7Yu2Io9Pa3", "Zx5Cv8Bn1Mk6Lj2", "Pl9Ok4Ij7Uh2Yg5"]
    text = " ".join([*secrets, "Hg3Fd6Sa9Wq2Er5"])
    agent_project(project, SUITE + f"    potato_eval.log_outputs({text!r})\n    raise OSError({text!r})")
    project.write(".env", f"API_KEY={secrets[0]}\nDB=postgres://me:{secrets[1]}@db/x\n")
    project.write("hub.py", "def pytest_addoption(parser): parser.addini('hub_token', '')")
    project.write("pytest.ini", f"[pytest]\nhub_token = {secrets[3]}")
    project.pytest(f"-p hub --potato-shard=1/1 --api-key={secrets[2]} {how}").expect(1, "OSError")
    stored = "".join(shard.read_text() for shard in project.shards())
    assert [word for word in text.split() if word in stored] == ["Hg3Fd6Sa9Wq2Er5"]


def test_an_edit_after_a_killed_run_wrote_the_file_stops_a_resume(project):
    rewrites = "    (HERE / 'prompt.txt').write_text(str(n))\n    if n == 1 and first_time(): die()\n"
    prompt = project.suite(SUITE + rewrites).write("prompt.txt", "old")
    project.pytest().expect(-9)
    written = prompt.stat().st_mtime
    os.utime(prompt, (time.time() + 1,) * 2)
    project.pytest(RESUME).expect(4, "file prompt.txt")
    os.utime(prompt, (written, written))
    project.pytest(RESUME).expect(0, "kept 1")


def test_merge_first_offers_to_allow_what_a_subprocess_may_have_written(project):
    project.suite(SUITE + "    os.system('echo x >> answers.txt')").write("answers.txt", "x")
    project.parts(2)
    project.command("merge").expect(3, "answers.txt. If that is the tests' own output, add --may-differ=answers.txt")
    project.command("merge --may-differ=answers.txt").expect(0)


def test_a_hidden_file_counts_if_the_source_names_it(project):
    project.suite(SUITE + "    open('.prompts/system.txt').close()")
    files = [project.write(name, "one") for name in (".prompts/system.txt", ".editor/state.txt")]
    project.pytest().expect(0)
    for file in files:
        file.write_text("two")
    assert ".editor" not in project.pytest(RESUME).expect(4, "file .prompts/system.txt").out


def test_resume_names_a_near_match_and_outlasts_an_interrupted_collection(project):
    resume = f"{RESUME} --potato-shard=1/1"
    project.suite(SUITE).suite("if os.getenv('CI_STOP'): raise KeyboardInterrupt", "test_z.py")
    project.pytest(resume).expect(0)
    project.pytest(resume, CI_STOP=1).expect(2)
    project.pytest(resume).expect(0, "kept 4")
    project.pytest(f"{resume} --potato-experiment=q").expect(0, "another experiment (none, not q)")
