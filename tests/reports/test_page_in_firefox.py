"""Playwright drives only its own build of Firefox, so this speaks Marionette, which every Firefox has."""

import json
import shutil
import socket

import pytest
from harness import TEN, kill_group, wait_until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PREFERENCES = 'user_pref("marionette.port", 0); user_pref("network.dns.disabled", true);'
STEPS = """
const text = (selector) => document.querySelector(selector).innerText;
const opened = [text("#position"), text("#case ins"), text("#case .role")];
document.querySelector("#close").click();
document.querySelector("#filters button").click();
return [...opened, text("#count"), location.hash];
"""


def receive(stream):
    length = b"".join(iter(lambda: stream.read(1) or b":", b":"))
    return json.loads(stream.read(int(length)))


def send(stream, command, **parameters):
    message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
    stream.write(b"%d:%b" % (len(message), message))
    stream.flush()
    _, _, error, result = receive(stream)
    assert not error
    return result


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox on PATH")
@pytest.mark.slow
def test_a_link_opens_a_case_and_the_filters_work(project):
    project.suite(TEN + "    potato_eval.log_outputs([{'role': 'assistant', 'content': os.environ['GOOD']}])")
    project.pytest("--potato-experiment=d", GOOD=6).expect(0)
    project.pytest("--potato-experiment=d --potato-baseline=latest --potato-report=r.html", GOOD=4).expect(0)
    profile = project.write("profile/user.js", PREFERENCES).parent
    firefox = project.spawn([FIREFOX, "--headless", "--marionette", "--offline", "--profile", profile], HOME=profile)
    try:
        port = profile / "MarionetteActivePort"
        wait_until(lambda: port.exists() and port.read_text().strip())
        with (
            socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as link,
            link.makefile("rwb") as stream,
        ):
            receive(stream)
            send(stream, "NewSession")
            address = "#show=regressed&case=test_suite.py::test_case[5]"
            send(stream, "Navigate", url=(project.path / "r.html").as_uri() + address)
            seen = send(stream, "ExecuteScript", script=STEPS, args=[])["value"]
    finally:
        kill_group(firefox)
        firefox.communicate()
    assert seen == ["case 2 of 2", "4", "assistant", "Showing 10 of 10 cases", ""]
