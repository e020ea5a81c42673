"""Reads the examples of a page of the manual, runs them, and compares what they print with what the page shows.

contributing/manual.md says how to write one.
"""

import os
import re
import sys
from dataclasses import dataclass

from generate import GENERATED
from harness import REPOSITORY, finish
from model_server import ModelServer

BLOCK = re.compile(
    r"(?:^<!-- (?P<remark>not run)[^\n]*-->\n+)?^```(?P<language>\w*)(?P<info>[^\n]*)\n(?P<code>.*?)^```"
    r"|^<!-- (?P<directive>setup|needs|model server|start afresh):?(?P<argument>.*?)-->",
    re.MULTILINE | re.DOTALL,
)
FILE_NAME = re.compile(r'title="(?P<title>[^"]+)"|\n# (?P<comment>[\w./-]*\.\w+)\n')
END_OF_OUTPUT = "\x1e"
# These differ from one run to the next, so any value stands for any other.
VOLATILE = {
    "<date>": re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::[\d.]+)?(?:Z|\+00:00)?)?"),
    "<hash>": re.compile(r"(?<![\w.])(?:(?<=commit )[0-9a-f]{7,40}|(?=\d*[a-f])[0-9a-f]{8,64})\b"),
    "<time>": re.compile(r"\b\d+(?:\.\d+)? ?m?s\b"),
    "<port>": re.compile(r"(?<=127\.0\.0\.1:)\d+"),
}
ENVIRONMENT = {
    "PYTEST_PLUGINS": "xdist.plugin,potato_xdist",
    "COLUMNS": "100",
    # An SDK's client reads a file of certificates at once, which takes as long as the run. A folder is read on demand.
    "SSL_CERT_FILE": "",
    "SSL_CERT_DIR": os.environ.get("SSL_CERT_DIR", "/etc/ssl/certs"),
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}


@dataclass
class Command:
    text: str
    shown: list[str]


def commands_of(console):
    """A line that starts with `$ ` is a command, and goes on after a backslash. The other lines are its output."""
    for example in re.split(r"(?m)^\$ ", console)[1:]:
        text, output = re.fullmatch(r"(?s)((?:[^\n]*\\\n)*[^\n]*)\n(.*)", example).groups()
        yield Command(text, output.splitlines())


def steady(line):
    for name, pattern in VOLATILE.items():
        line = pattern.sub(name, line)
    return " ".join(line.split())


def pattern_of(line):
    """A line of three dots stands for any lines, and three dots within a line for any text."""
    if line == "...":
        return r"(?:.*\n)*?"
    return ".*".join(map(re.escape, line.split("..."))) + "\n"


def matches(shown, printed):
    pattern = "".join(pattern_of(steady(line)) for line in shown if line.strip())
    return bool(re.fullmatch(pattern, "".join(f"{steady(line)}\n" for line in printed if line.strip())))


class Reader:
    """Follows one page from top to bottom, as a person would, and notes each example that doesn't do what it shows."""

    def __init__(self, new_project, exit_stack):
        self._new_project = new_project
        self._exit_stack = exit_stack
        self._project = new_project()
        self._project.env |= ENVIRONMENT
        self.faults = []
        self.transcript = []

    def follow(self, text):
        text = GENERATED.sub(lambda part: "\n" * part[0].count("\n"), text)  # It has signatures, and no examples.
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            if block["directive"]:
                self._prepare(block["directive"], block["argument"].strip(), line)
            elif not block["remark"]:
                self._use(block["language"], block["info"], block["code"], line)

    def _prepare(self, directive, argument, line):
        if directive == "setup":
            self._run_script(argument, line)
        elif directive == "needs":
            self._project.libraries = tuple(argument.split())
        elif directive == "model server":
            server = self._exit_stack.enter_context(ModelServer())
            server.is_steady = True
            self._project.env |= server.env
        else:
            earlier, self._project = self._project, self._new_project()
            self._project.env, self._project.libraries = earlier.env, earlier.libraries

    def _use(self, language, info, code, line):
        if language == "console":
            self._run_console(list(commands_of(code)), line)
        elif language == "sh":
            self._run_script(code, line)
        elif language == "pycon":
            self._run_python(code, line)
        elif name := FILE_NAME.match(f"{info.strip()}\n{code}"):
            self._project.write(name["title"] or name["comment"], code)
        else:
            self.faults.append(f"line {line}: this block is no file and no command, and doesn't say why it isn't run")

    def _shell(self, script):
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # It has the page's `python`.
        return self._project.shell(script, REPOSITORY=REPOSITORY, PATH=path)

    def _run_script(self, script, line):
        done = self._shell(script)
        self.transcript.append(f"line {line}:\n{script}\n{done.out}")
        if done.code:
            self.faults.append(f"line {line}: exit code {done.code}\n{done.out}")

    def _run_console(self, commands, line):
        # Each command's exit code is kept for the next, which may be `echo $?`.
        mark_the_end = f"status=$?; printf '{END_OF_OUTPUT}'; (exit $status)"
        script = "set +e\n" + "".join(f"{command.text}\n{mark_the_end}\n" for command in commands)
        outputs = self._shell(script).out.replace(str(self._project.path), "/project").split(END_OF_OUTPUT)
        if all(each.strip() in ("", "...") for command in commands for each in command.shown):
            self.faults.append(f"line {line}: this example shows no output")
        for command, output in zip(commands, outputs[:-1], strict=True):
            self.transcript.append(f"line {line}:\n$ {command.text}\n{output}")
            if not matches(command.shown, output.splitlines()):
                self.faults.append(f"line {line}: the page shows other output than this:\n$ {command.text}\n{output}")

    def _run_python(self, session, line):
        file = self._project.path.parent / "session.txt"
        file.write_text(session)
        done = finish(self._project.spawn([sys.executable, "-m", "doctest", "-o", "ELLIPSIS", str(file)]))
        if done.code:
            self.faults.append(f"line {line}:\n{done.out}")


def words_of_prose(text):
    """Count the words outside the code blocks, with headings and tables, but not the generated lists."""
    prose = re.sub(r"(?s)<!--.*?-->|\]\([^)]*\)", " ", BLOCK.sub("", GENERATED.sub("", text)))
    return sum(bool(re.search(r"\w", word)) for word in prose.split())


def is_example(block):
    """An example is a block of commands or Python whose output is shown, and is compared with the real one."""
    return block["language"] in ("console", "pycon") and not block["remark"]


def count_examples(text):
    return sum(map(is_example, BLOCK.finditer(text)))


def sections_without_an_example(text):
    """Give the titles of the sections, at any depth, that have prose and no example of their own."""
    outline = BLOCK.sub(lambda block: END_OF_OUTPUT * is_example(block), GENERATED.sub("", text))
    sections = re.findall(r"(?ms)^##+ ([^\n]*)\n(.*?)(?=^#+ |\Z)", outline)
    return [title for title, body in sections if END_OF_OUTPUT not in body and body.strip() and title != "Edge cases"]
