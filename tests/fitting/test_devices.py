"""`fit` on four virtual devices, and on two processes. `sharded.py` holds the comparison."""

import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, pytestconfig):
    started = []

    def launch(*arguments):
        command = [sys.executable, "-m", "tests.fitting.sharded", tmp_path, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=pytestconfig.rootpath))
        return started[-1]

    yield launch
    for process in started:
        process.kill()


def test_four_devices_give_the_result_of_one(start):
    assert start().wait(300) == 0


def test_two_processes_give_the_result_of_one_and_the_first_writes(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert [process.wait(300) for process in [start(port, 0), start(port, 1)]] == [0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["0-0.jld2"]
