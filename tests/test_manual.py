"""The names, signatures, options and links that the manual writes are the real ones."""

import ast
import inspect
import re
from contextlib import suppress

import pytest
from generate import GENERATED
from harness import REPOSITORY

import potato_xdist
from potato_xdist import EvalCase, Matcher, RecordedRun, cli, expect
from potato_xdist.config.options import OPTIONS

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# By the name that the manual has before the dot.
OWNERS = {"potato_xdist": potato_xdist, "potato_eval": EvalCase, "expect": type(expect)}


def public_signatures():
    found = {name: inspect.signature(getattr(potato_xdist, name)) for name in potato_xdist.__all__ if name.islower()}
    for owner in (EvalCase, Matcher, RecordedRun, type(expect)):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            if not name.startswith("_"):
                found[name] = inspect.Signature(list(inspect.signature(method).parameters.values())[1:])
    return found


SIGNATURES = public_signatures()


def inline_code(page):
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", page.read_text(encoding="utf-8")))
    return [" ".join(span.split()) for span in spans]


def blocks(page, *languages):
    text = GENERATED.sub("", page.read_text(encoding="utf-8"))
    return [code for language, code in FENCE.findall(text) if language in languages]


def on_every_page(find):
    found = [(page.name, each) for page in PAGES for each in find(page)]
    assert found, "nothing was checked"
    return found


def written_signatures(page):
    """Those such as `log_feedback(key, score, comment=None)`. A bare `name()` only names a function."""
    for span in inline_code(page):
        call = re.fullmatch(rf"(?:(?:{'|'.join(OWNERS)})\.)?(\w+)\((.+)\)", span)
        if call and call[1] in SIGNATURES:
            with suppress(SyntaxError):  # an example, with values for arguments
                yield ast.parse(f"def {call[1]}({call[2]}): ...").body[0]


def differences(written):
    real, arguments = SIGNATURES[written.name].parameters, written.args
    by_position = [name for name, each in real.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    for place, argument in enumerate(arguments.args):
        is_placeholder = argument.arg.isupper() and place < len(by_position)
        if not is_placeholder and by_position[place : place + 1] != [argument.arg]:
            yield f"{argument.arg} is not argument {place + 1}"
    defaults = [
        *zip(reversed(arguments.args), reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    for argument, default in defaults:
        if argument.arg not in real or (default and real[argument.arg].default != ast.literal_eval(default)):
            yield f"{argument.arg} has no such default"


def test_each_written_signature_is_the_real_one():
    found = on_every_page(written_signatures)
    assert [(page, each.name, wrong) for page, each in found for wrong in differences(each)] == []


@pytest.mark.parametrize("wrong", ["log_inputs(value)", "evaluate(evaluator, key=None, optional=False)", "runs(a=1)"])
def test_a_wrong_signature_is_noticed(wrong):
    assert list(differences(ast.parse(f"def {wrong}: ...").body[0]))


def calls_in_examples(page):
    for code in blocks(page, "python"):
        for node in ast.walk(ast.parse(inspect.cleandoc(f"\n{code}"))):
            if isinstance(node, ast.Call):
                owner, _, name = ast.unparse(node.func).rpartition(".")
                if name in SIGNATURES and (owner in OWNERS or name in ("cases", "expect") or name.startswith("to_")):
                    yield name, node


def test_each_call_in_an_example_fits_its_function():
    for _, (name, call) in on_every_page(calls_in_examples):
        assert SIGNATURES[name].bind(*call.args, **{each.arg: each.value for each in call.keywords if each.arg})


def test_each_attribute_exists():
    pattern = re.compile(rf"(?<![\w./])({'|'.join(OWNERS)})\.(\w+)")
    found = on_every_page(lambda page: pattern.findall("\n".join([*inline_code(page), *blocks(page, "python")])))
    assert [(page, name) for page, (owner, name) in found if not hasattr(OWNERS[owner], name)] == []


def test_each_option_variable_and_ini_key_exists():
    real = {name for each in OPTIONS for name in (f"--potato-{each.name}", each.variable, f"potato_{each.field}")}
    real |= {"potato_eval", "POTATO_EVAL_EMBEDDING_MODEL"}
    pattern = re.compile(r"--potato-[a-z-]*[a-z]|POTATO_EVAL_[A-Z_]+|\bpotato_(?!xdist)[a-z_]+")
    found = on_every_page(lambda page: pattern.findall(page.read_text(encoding="utf-8")))
    assert [(page, name) for page, name in found if name not in real] == []


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_each_link_leads_somewhere():
    broken = []
    for page in [*PAGES, *REPOSITORY.glob("C*.md"), *REPOSITORY.glob("contributing/*.md")]:
        text = FENCE.sub("", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def help_of(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    return capsys.readouterr().out


def written_commands(page):
    for text in [*inline_code(page), *blocks(page, "sh", "yaml", "console")]:
        for command, rest in re.findall(r"(?m)(?:^|\$ |run: )potato-xdist ([a-z]+)([^\n|;&#]*)", text):
            yield command, re.findall(r"(?<!\S)--[a-z-]+", rest)


def test_each_command_takes_the_options_that_it_is_written_with(capsys):
    for page, (command, options) in on_every_page(written_commands):
        real = re.findall(r"(?m)^  (?:-h, )?(--[a-z-]+)", help_of(command, capsys))
        assert real, (page, command)
        assert set(options) <= set(real), (page, command)


@pytest.mark.parametrize("command", ["merge", "list", "history", "show", "compare", "accept"])
def test_the_help_never_calls_an_experiment_a_dataset_or_a_run_an_experiment(command, capsys):
    assert not re.findall(r"(?i)dataset|experiment's id|experiment record", " ".join(help_of(command, capsys).split()))


def test_a_comment_tags_and_an_experiment_are_given_as_the_manual_writes_them(project):
    project.suite("""
    def test_it(potato_eval):
        potato_eval.subcase("row", ["hard"]).log_feedback("k", 1, "why")
    """)
    project.pytest("--potato-experiment=qa --potato-threshold=k[hard]=1").expect(0)
    assert "why" in str(project.record()["results"])
    project.command("list --experiment=qa").expect(0, "ci-0001")
    project.command("history --experiment=qa").expect(0, "qa, suite ci")
    project.command("history --experiment=other").expect(0, "no history")
