"""What needs --host-scratch without namespaces."""

import multiprocessing
import os
import pty
import subprocess


def test_pool():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_terminal():
    master, slave = pty.openpty()
    subprocess.run(["sh", "-c", "test -t 1 && echo terminal"], stdout=slave, check=True)
    with open(master) as screen:
        assert screen.readline() == "terminal\n"


def test_tmp():
    with open("/tmp/fixed-name", "w") as file:
        file.write("x")
    os.remove("/tmp/fixed-name")


def test_proc():
    with open("/proc/self/status") as status:
        assert f"Pid:\t{os.getpid()}\n" in status.read()
    assert str(os.getpid()) in subprocess.check_output(["ps", "-e", "-o", "pid="], text=True).split()
