"""A real sshd in a container, on a loopback port, and an `ssh` that reads a test's own config."""

import shlex
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from recipe_runner.engine.containers import debian
from tests.support import needs

IMAGE = "recipe-runner-test-board:1"
ALIAS = "Test-Board"
START = """
echo 'root:*:0:0::/root:/bin/sh\nsshd:*:100:0::/run/sshd:/bin/false' > /etc/passwd
mkdir -p /run/sshd
exec /usr/sbin/sshd -D -e -f /dev/null -h /keys/host -o AuthorizedKeysFile=/keys/user.pub \
    -o StrictModes=no -o SetEnv=PYTHONPATH=/packages
"""


def docker(*words):
    done = subprocess.run(["docker", *map(str, words)], capture_output=True, text=True, check=True)
    return done.stdout.strip()


@dataclass
class Board:
    container: str
    folder: Path
    """Holds the `ssh` to put first on PATH, which also notes its process id in `pid`."""

    def python(self, code):
        return docker("exec", self.container, "python3", "-c", code)

    def leftovers(self):
        """What a run has left running or lying there, given a moment to end."""
        for _ in range(50):
            left = [line for line in docker("top", self.container).splitlines() if "python" in line]
            if not left:
                break
            time.sleep(0.2)
        return left + self.python("import glob; print(*glob.glob('/tmp/*-board-*'))").split()


def _make_image(folder):
    if not docker("images", "--quiet", IMAGE):
        packages = ["base-files", "coreutils", "dash", "libstdc++6", "python3", "openssh-server"]
        (folder / "scratch").mkdir()
        with mock.patch.object(debian, "PACKAGES", packages):
            debian.write_root_archive(folder / "root.tar", folder / "scratch")
        docker("import", folder / "root.tar", IMAGE)


@contextmanager
def ssh_board(folder, site_packages):
    needs.docker()
    _make_image(folder)
    keys = folder / "keys"
    keys.mkdir()
    for name in ("host", "user"):
        keygen = [needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", keys / name]
        subprocess.run(keygen, check=True)
    mounts = ["-v", f"{keys}:/keys:ro", "-v", f"{site_packages}:/packages:ro"]
    options = ["--detach", "--rm", "--init", "--publish", "127.0.0.1::22", *mounts]
    container = docker("run", *options, IMAGE, "sh", "-c", START)
    try:
        _configure(folder, docker("port", container, "22").rpartition(":")[2])
        for _ in range(100):
            probe = [folder / "ssh", f"root@{ALIAS}", "true"]
            if subprocess.run(probe, stdin=subprocess.DEVNULL, check=False).returncode == 0:
                break
            time.sleep(0.2)
        yield Board(container, folder)
    finally:
        docker("kill", container)


def _configure(folder, port):
    (folder / "known_hosts").write_text(f"board {(folder / 'keys' / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host {ALIAS}\n  HostKeyAlias board\n"
        "Host *\n  HostName 127.0.0.1\n  StrictHostKeyChecking no\n  IdentityAgent none\n"
        f"  Port {port}\n  IdentityFile {folder}/keys/user\n  IdentitiesOnly yes\n"
        f"  UserKnownHostsFile {folder}/known_hosts\n"
    )
    real, here = needs.program("ssh"), shlex.quote(str(folder))
    (folder / "ssh").write_text(
        f'#!/bin/sh\necho $$ > {here}/pid\nexec {real} -F {here}/config "$@"\n'
    )
    (folder / "ssh").chmod(0o755)
