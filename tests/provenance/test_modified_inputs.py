"""A resume notices .env files that appear, files outside the checkout, and indexes that are rebuilt."""

import contextlib
import shutil
import sqlite3
import sys
import time
from pathlib import Path

import pytest
from harness import Project, finish, slow_after, wait_until

from potato_xdist.provenance.ownership import Places

RESUME = "--potato-resume"
PART = "--potato-resume --potato-shard=1/1"

# Chroma 1.5 works in native code, which Python doesn't see, as it doesn't see this shell. To open an index changes
# chroma.sqlite3, and a query rewrites a binary file in a folder beside it.
CHROMA = """
def use_index(folder):
    assert not os.system(f"cd {folder} && head -c 8 /dev/urandom | tee -a chroma* >> $(echo seg*/len*)")
"""
INDEX_IS_USED = {
    "in a test": {"top": CHROMA, "body": "use_index('./index')"},
    "at import": {"top": CHROMA + "use_index('./index')"},
}


def write_suite(project, top="", body="pass", end="raise TimeoutError"):
    """Its last case never finishes, so each run leaves something to resume."""
    source = f"""
{top}
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    {body}
    if n == 3:
        {end}
    potato_eval.log_feedback("correct", 1)
"""
    return project.suite(source)


def build_database(path, answer):
    path.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("create table answers as select ? as answer", [answer])


def build_index(folder, answer):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "segment").mkdir(parents=True)
    (folder / "segment/length.bin").write_bytes(b"\0" + answer.encode())
    build_database(folder / "chroma.sqlite3", answer)


def commit_all(project, ignored=""):
    project.write(".gitignore", f"eval_store\n__pycache__\n{ignored}")
    project.git("init -q")
    project.git("add -A")
    project.git("commit -q -m first")


def let_the_run_end(project):
    """Its end is marked just after its process has gone, by a clock that ticks every few milliseconds."""
    marks = list(project.path.glob("**/*ends/*/end"))
    assert marks
    wait_until(lambda: all(mark.read_bytes().endswith(b"\n\n") for mark in marks))
    time.sleep(0.02)


def is_resumed(done):
    done.expect(1, "kept 3")


@pytest.fixture
def outside(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("outside"))


LOADS_ENV_FILE = {
    "at import": ({"top": "import dotenv; dotenv.load_dotenv()"}, ".env"),
    "in a test": ({"body": "import dotenv; dotenv.load_dotenv()"}, ".env"),
    "by a name that is worked out": ({"top": "import dotenv; dotenv.load_dotenv('.env.' + 'ci')"}, ".env.ci"),
    "by hand": ({"top": "os.path.exists('.env') and open('.env').close()"}, ".env"),
}


@pytest.mark.parametrize(("way", "how"), slow_after(4, [(way, how) for how in ("", "-n 1") for way in LOADS_ENV_FILE]))
def test_an_env_file_that_appears_counts_unless_it_holds_only_secrets(project, way, how):
    pytest.importorskip("dotenv")
    suite, name = LOADS_ENV_FILE[way]
    write_suite(project, **suite).pytest(how).expect(1)
    project.write(name, "OPENAI_API_KEY=new\nTOP_K=4")
    project.pytest(f"{RESUME} {how}").expect(4, f"changed: the variable TOP_K in {name}.")
    project.write(name, "OPENAI_API_KEY=new")
    is_resumed(project.pytest(f"{RESUME} {how}"))


def test_parts_with_and_without_an_env_file_do_not_merge(project):
    pytest.importorskip("dotenv")
    write_suite(project, top="import dotenv; dotenv.load_dotenv()", end="pass").pytest("--potato-shard=1/2").expect(0)
    project.write(".env", "TOP_K=4")
    project.pytest("--potato-shard=2/2").expect(0)
    project.command("merge").expect(3, "the variable TOP_K in .env")


READS_OUTSIDE = {
    "own code, under a variable": "(pathlib.Path(os.environ['DATA_DIR']) / ('kb.' + 'json')).read_text()",
    "own code, by no setting": "open(os.environ['CI_JOB_DATA'] + '/kb.' + 'json').close()",
    "native code, under a variable": "os.system('test -e ' + os.path.join(os.environ['DATA_DIR'], 'kb.json'))",
    "native code, named in .env": "open('.env').close()",
}


@pytest.mark.parametrize("way", READS_OUTSIDE)
def test_a_file_outside_the_checkout_is_compared_in_any_workspace(project, outside, way):
    knowledge = outside.write("kb.json", "good")
    project.env = {"DATA_DIR": outside.path, "CI_JOB_DATA": outside.path}
    project.write(".env", f"KNOWLEDGE={knowledge}")
    write_suite(project, body=READS_OUTSIDE[way]).pytest(PART).expect(1)
    shutil.rmtree(project.path / ".pytest_cache")
    outside.write("kb.json", "poor")
    project.pytest(PART).expect(4, f"/{outside.path.name}/kb.json.")
    outside.write("kb.json", "good")
    is_resumed(project.pytest(PART))


def test_temporary_files_and_downloads_outside_the_checkout_stop_no_retry(project, outside):
    body = """for folder in (tempfile.mkdtemp(), os.environ["CI_JOB_CACHE"]):
        os.system(f"echo $$ > {folder}/download")
        open(f"{folder}/download").close()
    open("/proc/uptime" if os.path.exists("/proc/uptime") else os.devnull).close()"""
    project.env = {"CI_JOB_CACHE": outside.path}
    write_suite(project, top="import tempfile", body=body).pytest(PART).expect(1)
    (outside.path / "download").unlink()
    is_resumed(project.pytest(PART))
    assert "uptime" not in "".join(shard.read_text() for shard in project.shards())


def test_the_names_in_a_folder_that_is_removed_are_not_taken_for_files_of_the_project(project, outside):
    outside.write("old/private-name/file", "")
    body = "shutil.rmtree(os.environ['CI_JOB_OLD'], ignore_errors=True)"
    write_suite(project, top="import shutil", body=body).pytest(PART, CI_JOB_OLD=outside.path / "old").expect(1)
    assert "private-name" not in "".join(shard.read_text() for shard in project.shards())


def test_secrets_outside_the_checkout_are_neither_compared_nor_named(project, outside):
    files = [outside.write(name, "one") for name in (".openai_key", "secrets/judge", ".aws/config", "named.json")]
    project.write(".env", f"SERVICE_CREDENTIALS={files[-1]}")
    body = "for path in os.environ['CI_JOB_FILES'].split(): open(path).close()"
    project.env = {"CI_JOB_FILES": " ".join(map(str, files))}
    write_suite(project, top="open('.env').close()", body=body).pytest(PART).expect(1)
    for path in files:
        path.write_text("two")
    is_resumed(project.pytest(PART))
    assert outside.path.name not in "".join(shard.read_text() for shard in project.shards())


@pytest.mark.parametrize(
    ("root", "path", "name"),
    [
        ("/builds/7/bot", "/builds/7/data/kb.json", "../data/kb.json"),
        ("/builds/7/bot", "/data/kb.json", "/data/kb.json"),
        ("/builds/7/bot", "/home/someone/kb.json", "~/kb.json"),
        ("/home/runner/bot", "/home/someone/kb.json", "~/kb.json"),
        ("/home/someone/bot", "/home/someone/kb.json", "../kb.json"),
    ],
)
def test_a_name_finds_its_file_again_and_does_not_tell_who_the_user_is(monkeypatch, root, path, name):
    monkeypatch.setenv("HOME", "/home/someone")
    places = Places(Path(root))
    assert (places.name(path), places.path(name)) == (name, path)


@pytest.mark.parametrize("ignored", ["index", ""], ids=["ignored", "committed"])
@pytest.mark.parametrize(
    ("when", "how"), slow_after(2, [(when, how) for how in ("", "-n 2") for when in INDEX_IS_USED])
)
def test_an_index_that_is_only_queried_resumes_until_it_is_rebuilt(project, ignored, when, how):
    build_index(project.path / "index", "good")
    commit_all(write_suite(project, **INDEX_IS_USED[when]), ignored)
    project.pytest(how).expect(1)
    is_resumed(project.pytest(f"{RESUME} {how}"))
    is_resumed(project.pytest(f"{RESUME} {how}"))
    let_the_run_end(project)
    build_index(project.path / "index", "poor")
    project.pytest(f"{RESUME} {how}").expect(4, "changed: the folder index.", "--potato-may-differ=index")


def test_a_rebuilt_index_can_be_allowed(project):
    build_index(project.path / "index", "good")
    commit_all(write_suite(project, **INDEX_IS_USED["in a test"]))
    project.pytest().expect(1)
    let_the_run_end(project)
    build_index(project.path / "index", "poor")
    project.pytest(f"{RESUME} --potato-may-differ=index").expect(1, "kept 3", "allowed to differ")


def test_an_index_that_a_setting_names_counts_when_another_is_moved_into_its_place(project, outside):
    for name in ("used", "other"):
        build_index(outside.path / name, name)
    project.env = {"INDEX": outside.path / "used"}
    write_suite(project, top=CHROMA, body="use_index(os.environ['INDEX'])").pytest().expect(1)
    let_the_run_end(project)
    (outside.path / "used").rename(outside.path / "old")
    (outside.path / "other").rename(outside.path / "used")
    project.pytest(RESUME).expect(4, "the folder ../", f"/{outside.path.name}/used.")


def test_a_database_that_the_run_wrote_counts_once_it_is_rebuilt(project):
    build_database(project.path / "kb.db", "good")
    body = "with sqlite3.connect('kb.' + 'db') as database: database.execute('insert into answers values (1)')"
    write_suite(project, top="import sqlite3", body=body).pytest().expect(1)
    is_resumed(project.pytest(RESUME))
    let_the_run_end(project)
    build_database(project.path / "kb.db", "poor")
    project.pytest(RESUME).expect(4, "the file kb.db.")


def test_a_file_that_the_run_wrote_counts_only_if_it_read_it_too(project):
    body = "for name in 'ab': (HERE / f'out-{name}').write_text('1')\n    open('out-' + 'a').close()"
    write_suite(project, body=body).pytest().expect(1)
    let_the_run_end(project)
    for name in ("out-a", "out-b"):
        project.write(name, "2")
    project.pytest(RESUME).expect(4, "changed: the file out-a.")


def test_what_a_killed_case_wrote_after_its_last_line_is_the_runs_own(project):
    build_index(project.path / "index", "good")
    end = "if first_time(): time.sleep(0.05); use_index('index'); die()"
    write_suite(project, top=CHROMA, end=end).pytest().expect(-9)
    project.pytest(RESUME).expect(0, "kept 3")


def test_what_is_written_as_the_process_exits_is_the_runs_own(project):
    build_index(project.path / "index", "good")
    top = CHROMA + "import atexit; atexit.register(lambda: (time.sleep(0.05), use_index('index')))"
    project.new_interpreter = True
    write_suite(project, top=top).pytest().expect(1)
    is_resumed(project.pytest(RESUME))


def test_a_program_that_calls_pytest_ends_the_run_when_that_call_returns(project):
    build_index(project.path / "index", "good")
    write_suite(project, **INDEX_IS_USED["in a test"])
    script = "import pytest, time; pytest.main(['-p', 'potato_xdist']); time.sleep(0.5); open('index/new', 'w')"
    project.write("drive.py", script)
    finish(project.spawn([sys.executable, "drive.py"])).expect(0)
    project.pytest(RESUME).expect(4, "the folder index")


def test_reports_logs_and_the_store_change_no_folder_that_is_named(project):
    arguments = f"{PART} --junitxml=out/junit.xml --potato-store=out/store --potato-report=out/report.html"
    write_suite(project, top="os.makedirs('out', exist_ok=True)").pytest(arguments).expect(1)
    let_the_run_end(project)
    project.command("merge --store=out/store --report=out/report.html").expect(1)
    for name in ("junit.xml", "console.log", ".DS_Store"):
        project.write(f"out/{name}", "later")
    is_resumed(project.pytest(arguments))


def test_a_word_of_a_sentence_or_a_packages_name_names_no_folder(project):
    project.write("agent/__init__.py", "LOGGER, PROMPT = 'agent', 'Search the notes first.'")
    project.write("notes/old.txt", "")
    write_suite(project, top="import agent").pytest().expect(1)
    let_the_run_end(project)
    for name in ("notes/new.txt", "agent/ideas.txt"):
        project.write(name, "")
    is_resumed(project.pytest(RESUME))


def test_a_file_that_is_put_back_as_it_was_is_not_modified(project):
    build_index(project.path / "index", "good")
    project.write("prompts/system.txt", "Be brief.")
    write_suite(project, top=CHROMA + "open('prompts/system.txt').close(); 'prompts'", body="use_index('index')")
    commit_all(project, ignored="prompts")
    project.pytest().expect(1)
    let_the_run_end(project)
    project.git("checkout -q -- index")
    (project.path / "prompts/system.txt").unlink()
    project.write("prompts/system.txt", "Be brief.")
    is_resumed(project.pytest(RESUME))


def test_a_prompt_that_is_edited_while_the_run_goes_on_is_not_the_runs_own(project):
    build_index(project.path / "index", "good")
    project.write("index/segment/prompt.txt", "Be brief.")
    end = "os.system('echo Be long. > $(echo index/seg*/pro*)'); die()"
    commit_all(write_suite(project, **INDEX_IS_USED["in a test"], end=end))
    project.pytest().expect(-9)
    project.pytest(RESUME).expect(4, "changed: the file index/segment/prompt.txt.")


def test_the_remedy_of_a_refusal_works_though_the_refused_job_opened_the_index(project):
    build_index(project.path / "index", "good")
    write_suite(project, **INDEX_IS_USED["at import"]).pytest(MODEL="a").expect(1)
    project.pytest(RESUME, MODEL="b").expect(4, "add --potato-may-differ=MODEL\n")
    is_resumed(project.pytest(f"{RESUME} --potato-may-differ=MODEL", MODEL="b"))


@pytest.mark.parametrize(("when", "ignored"), [("in a test", "index"), ("in a test", ""), ("at import", "")])
def test_a_retried_job_resumes_in_a_fresh_checkout_with_its_caches_restored(project, outside, when, ignored):
    build_index(project.path / "index", "good")
    commit_all(write_suite(project, **INDEX_IS_USED[when]), ignored)
    project.pytest(PART).expect(1)
    let_the_run_end(project)
    for name in ("eval_store", ".pytest_cache"):
        shutil.move(project.path / name, outside.path)
        shutil.copytree(outside.path / name, project.path / name)
    shutil.rmtree(project.path / "index")
    project.git("checkout -q .")
    if ignored:
        build_index(project.path / "index", "good")
    is_resumed(project.pytest(PART))


def test_a_cache_that_outlives_the_checkout_does_not_make_it_the_same_workspace(project, outside):
    def check_out():
        build_index(project.path / "index", "good")
        write_suite(project, **INDEX_IS_USED["in a test"])

    arguments = f"{RESUME} -o cache_dir={outside.path}"
    check_out()
    project.pytest(arguments).expect(1)
    let_the_run_end(outside)
    check_out()
    is_resumed(project.pytest(arguments))


def test_a_part_without_pytests_cache_notices_a_rebuilt_index(project):
    build_index(project.path / "index", "good")
    write_suite(project, **INDEX_IS_USED["in a test"]).pytest(f"{PART} -p no:cacheprovider").expect(1)
    let_the_run_end(project)
    build_index(project.path / "index", "poor")
    project.pytest(f"{PART} -p no:cacheprovider").expect(4, "the folder index")


@pytest.mark.parametrize("when", INDEX_IS_USED)
def test_parts_that_query_a_committed_index_merge_whatever_happens_to_it_later(project, when):
    build_index(project.path / "index", "good")
    commit_all(write_suite(project, **INDEX_IS_USED[when], end="pass"))
    for part in (1, 2):
        project.git("checkout -q .")
        project.pytest(f"--potato-shard={part}/2").expect(0)
    build_index(project.path / "index", "poor")
    project.command("merge").expect(0, "4 eval cases")
