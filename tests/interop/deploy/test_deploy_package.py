"""The Debian package, unpacked and run as its unit runs it."""

import os
import re
import shlex
import socket
import subprocess
import tomllib
from contextlib import closing
from shutil import rmtree

import pytest
from deployment import amqp, build_package, get, own_addresses, run

from helpers.common import WAIT
from helpers.warren import PROCESS_WAIT, PROGRAM

pytestmark = pytest.mark.warren_only


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    # So that dpkg-dev is not needed. tests/deploy-tools builds with the real one.
    (folder / "dpkg-shlibdeps").write_text("#!/bin/sh\necho 'shlibs:Depends=libc6 (>= 2.34)'\n")
    (folder / "dpkg-shlibdeps").chmod(0o755)
    package = build_package(folder, "none", PATH=f"{folder}:{os.environ['PATH']}")
    run("dpkg-deb", "--raw-extract", package, folder / "root")
    yield folder / "root"
    rmtree(folder)


def unit(root):
    return dict(
        re.findall(r"^(\w+)=(.*)", (root / "lib/systemd/system/warren.service").read_text(), re.M)
    )


def test_the_package_describes_itself(root):
    control = dict(re.findall(r"^(\S+): (.*)", (root / "DEBIAN/control").read_text(), re.M))
    assert f"{control['Package']} {control['Version']}\n" == run(PROGRAM, "--version")
    assert control["Depends"].startswith("libc6 (>= 2.34), ")
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/warren/warren.toml\n"
    run("md5sum", "--check", "DEBIAN/md5sums", cwd=root)
    assert (root / unit(root)["Documentation"].removeprefix("file:/")).is_file()
    completions = root / "usr/share/bash-completion/completions/warren"
    assert "warren" in run("bash", "-c", f"source {completions} && complete -p warren")


def test_the_unit_and_the_settings_name_one_folder_that_dpkg_does_not_own(root):
    folder = f"/var/lib/{unit(root)['StateDirectory']}"
    assert unit(root)["ExecStart"].endswith(f" --data-dir {folder}")
    assert tomllib.loads((root / "etc/warren/warren.toml").read_text()) == {"data_dir": folder}
    assert "./var/" not in run("dpkg-deb", "--contents", *root.parent.glob("*.deb"))


def test_the_unit_starts_reloads_and_stops_a_broker_with_its_console(root, tmp_path, opened):
    given, (address,), path = unit(root), own_addresses(1), str(tmp_path / "notify")
    command = [f"{root}{it}" if it[0] == "/" else it for it in shlex.split(given["ExecStart"])]
    systemd = opened(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(path)
    systemd.settimeout(PROCESS_WAIT)
    env = {"NOTIFY_SOCKET": path, "WARREN_BIND": address}
    broker = subprocess.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        assert given["Type"] == "notify"
        assert b"READY=1" in systemd.recv(4096).split()
        script = re.search(r'<script[^>]* src="([^"]+)"', get(address, 15672, "/").text)[1]
        assert "javascript" in get(address, 15672, f"/{script}").headers["content-type"]
        run(*shlex.split(given["ExecReload"]), env={"MAINPID": str(broker.pid)})
        assert any("SIGHUP" in line for line in broker.stderr)
        with closing(amqp(address, "guest", "guest")) as connection:
            channel = connection.channel()
            channel.queue_declare("jobs", durable=True)
            channel.basic_publish("", "jobs", b"paint the fence")
            assert channel.basic_get("jobs")[2] == b"paint the fence"
        broker.terminate()
        assert broker.wait(WAIT) == 0
    finally:
        broker.kill()
        broker.communicate()
