"""Workers on the far side of a real ssh connection, to a server that the test starts on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest
from harness import comparable, wait_until
from overlap import MEETING

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
pytestmark = pytest.mark.skipif(not SSHD or not shutil.which("ssh"), reason="needs OpenSSH's server and client")

SUITE = """
@pytest.mark.parametrize("n", range(8))
def test_case(potato_eval, n):
    note(f"+ {os.environ.get('FAR_SIDE')}")
    meet(os.environ.get("FAR_SIDE"), count=2)
    time.sleep(0.05)
    potato_eval.log_outputs("é" * 20_000 * n)
    potato_eval.log_feedback("correct", n % 2)
    note("-")
    if n == 7:
        die()
    assert n != 4
"""


@pytest.fixture(scope="module")
def far_side(tmp_path_factory):
    """The --tx of a worker there."""
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/user.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        SetEnv FAR_SIDE=yes PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH={os.environ.get("PYTHONPATH", "")}
    """)
    (folder / "ssh_config").write_text(f"""
        Port {port}
        IdentityFile {folder}/user
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known_hosts
        BatchMode yes
    """)
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # root's sshd needs it, and leaves making it to the init system
    log = folder / "sshd.log"
    log.touch()
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            wait_until(lambda: "listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield f"ssh=127.0.0.1//python={sys.executable}//ssh_config={folder}/ssh_config"
        finally:
            server.terminate()


@pytest.mark.parametrize(("workers", "limit"), [(2, ""), (3, "--potato-concurrency=2")])
@pytest.mark.slow
def test_workers_over_ssh_give_the_same_result_as_local_ones(project, far_side, workers, limit):
    project.suite(MEETING + SUITE)
    expected = "8 eval cases ran, 1 failed an assertion, and 1 crashed"
    project.pytest(f"--potato-experiment=d -n 2 {limit}").expect(1, expected)
    (project.path / "calls.log").unlink()
    remote = f"--dist=load --tx {workers}*{far_side}//chdir={project.path}"
    project.pytest(f"--potato-experiment=d {remote} {limit}").expect(1, expected)
    assert set(project.calls()) == {"+ yes", "-"}
    assert max(accumulate(1 if call[0] == "+" else -1 for call in project.calls())) == 2
    assert comparable(project.records()[0]) == comparable(project.record())
