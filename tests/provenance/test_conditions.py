"""A resume never keeps results from other code or inputs, and refuses nothing else."""

import os
import shutil
import time

import pytest
from harness import Project, slow_after

RESUME = "--potato-resume"
SUITE = """
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", 1)
"""
# Its last case is down for good, so that each run leaves something to resume.
UNFINISHED = "    if n == 3: raise TimeoutError\n"
CONFTEST = """
import uuid
def pytest_addoption(parser):
    parser.addoption("--flavour", default="good")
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
VERSION, URL, _ = os.environ.get("AGENT_VERSION"), os.environ.get("DATABASE_URL"), os.environ["CONVERSATION"]
KEY, SHARD, ATTEMPT = os.getenv("OPENAI_API_KEY"), os.getenv("SHARD"), os.getenv("GITHUB_RUN_ATTEMPT")
FOR_A_SUBPROCESS = {**os.environ}, dict(os.environ), os.environ.copy()

def tools():
    return {name: value for name, value in os.environ.items() if name.startswith("TOOL_")}
"""
SETTINGS = """
from pydantic import BaseModel, Field
from pydantic_settings import BaseSettings
class Search(BaseModel):
    depth: int = 1
class Settings(BaseSettings, env_prefix="bot_", env_nested_delimiter="__"):
    tone: str = "kind"
    region: str = Field("eu", alias="WHERE")
    search: Search = Search()
SETTINGS = Settings()
"""
# With any option, a run is watched from its start. Without one, every variable counts, whether it is read or not.
WATCHED = {"POTATO_EVAL_REPEAT": 1}


def agent_project(project, body=""):
    project.suite(f"import agent\n{SUITE}{body}\n{UNFINISHED}").write("conftest.py", CONFTEST)
    project.write("agent.py", AGENT)
    project.write("prompts/system.txt", "Be brief.")
    return project


def in_git(project):
    project.git("init -q")
    project.git("add -A")
    project.git("commit -q -m first")


def is_resumed(done):
    done.expect(1, "kept 3")


@pytest.mark.parametrize("how", ["", "-n 1"])
def test_each_setting_that_differs_is_named_and_can_be_allowed(project, how):
    project.env |= WATCHED
    agent_project(project, "    agent.tools(); os.getenv('STRATEGY'); os.system('echo $MODEL')")
    project.pytest(how, MODEL="good", AGENT_VERSION=1).expect(1)
    now = dict.fromkeys(["MODEL", "STRATEGY", "OPENAI_BASE_URL", "system_prompt", "TOOL_SEARCH", "UNREAD"], "bad")
    done = project.pytest(f"{RESUME} --flavour=bad -o style=long", **now)
    done.expect(4, "can't resume", "option --flavour", "ini key style", "--potato-may-differ=--flavour")
    names = ["MODEL", "STRATEGY", "OPENAI_BASE_URL", "SYSTEM_PROMPT", "TOOL_*", "AGENT_VERSION"]
    assert "UNREAD" not in done.expect(4, *(f"variable {name}" for name in names)).out
    allow = "--potato-may-differ=--flavour --potato-may-differ='AGENT_*'"
    project.pytest(f"{RESUME} --flavour=bad {allow}", MODEL="good").expect(1, "kept 3", "allowed to differ")


@pytest.mark.parametrize("line", ["TOP-K={}", "TONE='it'{}s'"])
def test_a_line_of_an_env_file_that_we_cannot_parse_counts(project, line):
    project.suite(f"(HERE / '.env').read_text(){SUITE}{UNFINISHED}").write(".env", line.format(1))
    project.pytest().expect(1)
    project.write(".env", line.format(2))
    project.pytest("--potato-resume").expect(4, ".env")


def test_the_fields_of_a_settings_class_and_of_an_env_file_count(project):
    project.env |= WATCHED
    pytest.importorskip("pydantic_settings")
    project.libraries = ("pydantic_settings",)
    project.suite(f"import dotenv, settings\ndotenv.load_dotenv(){SUITE}{UNFINISHED}").write("settings.py", SETTINGS)
    project.write(".env", "REGION=eu\nOPENAI_API_KEY=one\n")
    project.pytest().expect(1)
    project.write(".env", "# A new key.\nREGION=eu\nOPENAI_API_KEY=two\n")
    is_resumed(project.pytest(RESUME, TONE="rude"))
    project.write(".env", "REGION=us\nOPENAI_API_KEY=two\n")
    done = project.pytest(RESUME, bot_tone="rude", WHERE="us", BOT_SEARCH__DEPTH=2)
    done.expect(4, "variable BOT_TONE", "variable WHERE", "variable BOT_SEARCH__*", "variable REGION in .env")


SETTINGS_BY = {
    "expandvars": "os.path.expandvars('$' + 'de'.upper() + 'PTH')",
    "a template": "__import__('string').Template('$' + 'de'.upper() + 'PTH').safe_substitute(os.environ)",
    "a copy": "COPY = {**os.environ}\ndef depth(): return COPY.get('DEPTH')",
    "an env file": "__import__('dotenv').dotenv_values('.env')",
}


@pytest.mark.parametrize("how", SETTINGS_BY)
def test_a_variable_that_is_read_in_a_roundabout_way_counts(project, how):
    project.env |= WATCHED
    project.suite(f"{SETTINGS_BY[how]}{SUITE}{UNFINISHED}")
    if how == "an env file":
        pytest.importorskip("dotenv")
        project.write(".env", "INDEX=top-${DEPTH}")
    project.pytest().expect(1)
    is_resumed(project.pytest(RESUME, UNREAD=1))
    project.pytest(RESUME, DEPTH=1).expect(4, "variable DEPTH")


def test_a_name_that_the_project_gives_to_a_library_counts(project):
    project.env |= WATCHED
    project.write(
        "site-packages/config.py",
        """
        import os

        def get(name):
            return os.getenv(name), os.getenv("ITS_OWN")
        """,
    )
    project.suite(f"import config\nconfig.get('DEPTH'){SUITE}{UNFINISHED}")
    project.write("pytest.ini", "[pytest]\npythonpath = site-packages")
    project.pytest().expect(1)
    is_resumed(project.pytest(RESUME, ITS_OWN=1))
    project.pytest(RESUME, DEPTH=1).expect(4, "variable DEPTH")


def test_a_project_that_is_installed_is_still_the_project(project):
    project.write("site-packages/bot/__init__.py", "import os\nos.getenv('DEPTH')")
    project.write("site-packages/bot-1.dist-info/RECORD", "bot/__init__.py,,\n")
    project.write("site-packages/bot-1.dist-info/direct_url.json", f'{{"url": "{project.path.as_uri()}"}}')
    project.suite(f"import bot{SUITE}{UNFINISHED}").env = {"PYTHONPATH": project.path / "site-packages"}
    project.pytest().expect(1)
    project.write("site-packages/bot/__init__.py", "")
    project.pytest(RESUME, DEPTH=1).expect(4, "variable DEPTH", "file site-packages/bot/__init__.py")


def test_another_terminal_or_key_resumes_and_no_secret_is_stored(project):
    def run(arguments, secret, **env):
        url = f"postgres://me:{secret}@db/x?api_key={secret}"
        arguments += f" --potato-shard=1/1 --api-key={secret} --flavour=m"
        plugins = "-p xdist -p potato_xdist -p pytest_timeout -p pytest_rerunfailures -p pytest_cov"
        project.write("key.json", secret)
        keys = {"OPENAI_API_KEY": secret, "API_KEY_FILE": "key.json", "JUDGE_MODEL_KEY": f"sk-{secret}"}
        return project.pytest(arguments, plugins=plugins, DATABASE_URL=url, **keys, **env)

    agent_project(project, "    open(os.environ['API_KEY_FILE']).close()")
    run("", "hunter2", NEWTERM_WINDOW=1, GITHUB_RUN_ATTEMPT=1).expect(1)
    other = {"NEWTERM_WINDOW": 2, "VIRTUAL_ENV_PROMPT": "x", "GITHUB_RUN_ATTEMPT": 2, "LLM_CONCURRENCY": 9}
    tools = "-n 2 -vv --tb=line --timeout=99 --cov-report=xml --junitxml=j.xml -o log_level=INFO -o addopts=-ra"
    is_resumed(run(f"{RESUME} {tools}", "swordfish", **other))
    stored = "".join(shard.read_text() for shard in project.shards())
    assert "DATABASE_URL" in stored
    stored = stored.replace("--api-key=<redacted>", "")  # which lets a printed command ask for that option
    words = ("hunter2", "API_KEY", "api-key", "postgres", "key.json", "NEWTERM_WINDOW")
    assert not [word for word in words if word in stored]


@pytest.mark.parametrize("git", slow_after(2, ["none", "works", "refuses", "not installed"]))
def test_an_edit_stops_a_resume_and_a_merge(project, git):
    agent_project(project, "    import lazy; [each.read_text() for each in (HERE / 'prompts').iterdir()]")
    project.write("lazy.py", "")
    if git != "none":
        in_git(project)
    env = {"refuses": {"GIT_TEST_ASSUME_DIFFERENT_OWNER": 1}, "not installed": {"PATH": ""}}.get(git, {})
    if git == "refuses":
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": 1}
    first, _ = project.parts(2, "--potato-min-pass-rate=0.5", **env)
    assert ("the commit isn't recorded" in first.out) == bool(env)
    assert ("safe.directory" in first.out) == (git == "refuses")
    project.command("merge").expect(0, "4 eval cases")
    project.write("lazy.py", "X = 1")
    project.write("prompts/system.txt", "Be long..")
    project.write("prompts/new.txt", "Be kind.")
    edited = ("file lazy.py", "file prompts/system.txt", "list of files in prompts/,")
    project.pytest("--potato-shard=1/2 --potato-min-pass-rate=0.5", **env).expect(0)
    project.command("merge").expect(3, "parts 1 and 2", *edited, "--may-differ=lazy.py")
    project.command("merge --may-differ=prompts --may-differ='*.py'").expect(0, "allowed to differ")
    project.pytest(f"--potato-shard=2/2 {RESUME}", **env).expect(4, "the file lazy.py, the folder prompts")


READERS = {
    "outputs/predictions.jsonl": "next((HERE / 'out'.__add__('puts')).glob('pre*')).read_text()",
    "kb.sqlite": "__import__('sqlite3').connect(f'file:kb.{\"sql\" + \"ite\"}?mode=ro', uri=True).close()",
    # Nothing sees what native code or a subprocess reads.
    "outputs/table.parquet": 'os.system(f\'test -e {HERE / "outputs" / "table.parquet"}\')',
    "outputs/of a model.parquet": "os.system('ls outputs/*.parquet')",
    ".prompts/system.txt": "open('.prompts/system.txt').close()",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", READERS)
def test_an_ignored_file_that_the_tests_read_never_gives_stale_scores(project, name):
    project.suite(f"{SUITE}    {READERS[name]}\n{UNFINISHED}").write(".gitignore", "outputs\n*.sqlite\n.prompts")
    project.write(name, "good")
    in_git(project)
    project.pytest("--potato-experiment=d").expect(1)
    project.write("scratch.py", "print('unread')")
    is_resumed(project.pytest(f"--potato-experiment=d {RESUME}"))
    project.write(name, "poor")
    project.pytest(f"--potato-experiment=d {RESUME}").expect(4, f"the file {name}.")


def test_a_file_that_a_module_names_counts_once_it_appears(project):
    agent_project(project, "    os.path.exists('override.yaml')").pytest().expect(1)
    project.write("override.yaml", "")
    project.pytest(RESUME).expect(4, "the file override.yaml")


WRITES = """
    import sqlite3, uuid
    for name in ("last.json", "tracked.txt", f"answer{n}.py"):
        os.path.exists(name) and open(name).close()
        (HERE / name).write_text(f"# {uuid.uuid4()}")
    with sqlite3.connect(HERE / "memory") as db:
        db.execute(f"create table t{uuid.uuid4().hex} (x)")
    if os.path.exists(HERE / ("edit" + ".log")):
        os.system('echo more >> rules.txt')
    if n == 1 and first_time():
        die()
"""


@pytest.mark.slow
@pytest.mark.parametrize("git", [True, False])
def test_what_a_run_writes_is_no_edit_but_what_a_subprocess_writes_may_be(project, git):
    project.suite(SUITE + WRITES)
    for name in ("tracked.txt", "last.json", "rules.txt"):
        project.write(name, "old")
    if git:
        in_git(project)
    project.pytest().expect(-9)
    project.pytest(RESUME).expect(0, "kept 1")
    project.parts(2, "-n 1")
    project.command("merge").expect(0, "4 eval cases")
    project.write("edit.log", "")
    project.parts(2)
    assert "last.json" not in project.command("merge").expect(3, "a subprocess", "--may-differ=rules.txt").out


def test_code_that_git_does_not_see_counts(project, tmp_path_factory):
    library, module = (Project(tmp_path_factory.mktemp(name)) for name in ("library", "module"))
    edits = [library.write(name, "") for name in ("bot/__init__.py", "bot/later.py", "bot/prompt.md")]
    module.write("tool.py", "")
    in_git(module)
    uses = "    import bot.later, local.agent; open(bot.__path__[0] + '/pro' + 'mpt.md').close()\n"
    project.suite(SUITE + uses + UNFINISHED).write(".gitignore", "local/\n")
    project.git("init -q")
    project.git(f"-c protocol.file.allow=always submodule -q add {module.path} vendor")
    in_git(project)
    edits += [project.write(name, "# one") for name in ("local/agent.py", "vendor/tool.py")]
    edits.append(Project(tmp_path_factory.mktemp("elsewhere")).write("given.txt", "# one"))
    arguments = f"{RESUME} -o pythonpath={library.path}"
    project.pytest(arguments, PROMPT_FILE=edits[-1]).expect(1)
    project.write("vendor/run.log", "")
    is_resumed(project.pytest(arguments, PROMPT_FILE=edits[-1]))
    for path in edits:
        path.write_text("# two")
    project.pytest(arguments, PROMPT_FILE=edits[-1]).expect(4, *(f"{path.parent.name}/{path.name}" for path in edits))


def test_an_upgrade_stops_a_resume_only_if_the_suite_imports_the_package(project):
    def install(name, module, version):
        for old in project.path.glob(f"site-packages/{name}-*"):
            shutil.rmtree(old)
        project.write(f"site-packages/{name}-{version}.dist-info/RECORD", f"{module}.py,,\n")
        project.write(f"site-packages/{module}.py", "")

    project.suite(f"{SUITE}    import sdk\n{UNFINISHED}").write("pytest.ini", "[pytest]\npythonpath = site-packages")
    install("model_sdk", "sdk", 1)
    install("linter", "linter", 1)
    project.pytest().expect(1)
    install("linter", "linter", 2)
    is_resumed(project.pytest(RESUME))
    install("model_sdk", "sdk", 2)
    project.pytest(RESUME).expect(4, "package model_sdk")


def test_a_pipe_and_a_loop_of_links_that_a_module_names_do_no_harm(project):
    os.mkfifo(project.path / "pipe")
    (project.path / "loop").symlink_to(project.path)
    project.suite(f"NAMES = 'loop/pipe'{SUITE}{UNFINISHED}").pytest("test_suite.py").expect(1)
    is_resumed(project.pytest(f"test_suite.py {RESUME}"))


def test_what_a_resume_allowed_is_noted_ever_after(project):
    resume, note = f"{RESUME} --potato-shard=1/1", "allowed to differ from the resumed run: the variable MODEL"
    assert note not in project.suite(SUITE + UNFINISHED).pytest(resume, MODEL="a").out
    project.pytest(f"{resume} --potato-may-differ=MODEL", MODEL="b").expect(1, note)
    project.pytest(resume, MODEL="b").expect(1, note)
    project.command("merge").expect(1, note)


def test_a_key_that_is_no_secret_is_compared(project):
    def run(model, n):
        secrets = {"MODEL_API_KEY": f"word{n}", "MODEL_HUB_KEY": f"a8Fk2Lq9Zx7Bw{n}p", "MODEL_B_KEY": f"sk-old{n}"}
        return project.pytest(RESUME, MODEL_KEY=f"a-model-with-a-long-name-{model}", **secrets)

    project.suite(SUITE + UNFINISHED)
    run("good", 1).expect(1)
    is_resumed(run("good", 2))
    run("bad", 2).expect(4, "variable MODEL_KEY")


@pytest.mark.parametrize("how", ["", "-n 1"])
def test_secrets_of_env_files_options_and_ini_keys_are_not_stored(project, how):
    secrets = ["a8Fk2Lq9Zx7Bw1p", "Qm4Rt7Yu2Io9Pa3", "Zx5Cv8Bn1Mk6Lj2", "Pl9Ok4Ij7Uh2Yg5"]
    text = " ".join([*secrets, "Hg3Fd6Sa9Wq2Er5"])
    agent_project(project, f"    potato_eval.log_outputs({text!r})\n    raise OSError({text!r})")
    project.write(".env", f"API_KEY={secrets[0]}\nDB=postgres://me:{secrets[1]}@db/x\n")
    project.write("hub.py", "def pytest_addoption(parser): parser.addini('hub_token', '')")
    project.write("pytest.ini", f"[pytest]\nhub_token = {secrets[3]}")
    project.pytest(f"-p hub --potato-shard=1/1 --api-key={secrets[2]} {how}").expect(1, "OSError")
    stored = "".join(shard.read_text() for shard in project.shards())
    assert [word for word in text.split() if word in stored] == ["Hg3Fd6Sa9Wq2Er5"]


def test_resume_names_a_near_match_and_outlasts_an_interrupted_collection(project):
    resume = f"{RESUME} --potato-shard=1/1"
    project.suite(SUITE + UNFINISHED).suite("if os.getenv('CI_JOB_STOP'): raise KeyboardInterrupt", "test_z.py")
    project.pytest(resume).expect(1)
    project.pytest(resume, CI_JOB_STOP=1).expect(2)
    is_resumed(project.pytest(resume))
    project.pytest(f"{resume} --potato-experiment=q").expect(1, "another experiment (none, not q)")


def test_a_run_without_evals_is_not_watched(project):
    project.suite("def test_plain(): assert type(os.environ).__module__ == 'os'").pytest().expect(0)


@pytest.mark.parametrize("arguments", ["", "--potato-threshold=correct=1", "-n 1 --potato-threshold=correct=1"])
def test_a_case_may_start_a_program_by_its_bare_name(project, arguments):
    project.suite("""
    import subprocess
    def test_case(potato_eval):
        potato_eval.log_feedback("correct", subprocess.run(["git", "--version"]).returncode == 0)
    """)
    project.pytest(arguments).expect(0, "verdict: PASSED")


@pytest.mark.parametrize("arguments", ["", "--potato-threshold=correct=0.7"])
def test_a_variable_in_a_shell_command_counts_with_its_folder(project, tmp_path_factory, arguments):
    folder = tmp_path_factory.mktemp("elsewhere")
    (folder / "kb.txt").write_text("good")
    project.env |= {"DATA_DIR": folder}
    project.suite("""
    import subprocess
    @pytest.mark.parametrize("n", range(4))
    def test_case(potato_eval, n):
        if n == 3 and first_time():
            die()
        potato_eval.log_feedback("correct", subprocess.check_output("cat $DATA_DIR/*", shell=True) == b"good")
    """)
    project.pytest(arguments).expect(-9)
    time.sleep(0.05)  # File times are coarse.
    (folder / "kb.txt").write_text("bad")
    project.pytest(f"{arguments} --potato-resume").expect(4, "can't resume", folder.name)
