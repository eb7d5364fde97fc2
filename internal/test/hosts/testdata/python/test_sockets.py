"""What works without namespaces and without an option."""

import multiprocessing
import os
import socket
import tempfile


def exchange(family, address):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())
        client.sendall(b"ping")
        with server.accept()[0] as peer:
            return peer.recv(4)


def test_localhost():
    assert exchange(socket.AF_INET, ("localhost", 0)) == b"ping"


def test_unix_socket():
    assert exchange(socket.AF_UNIX, os.path.join(tempfile.mkdtemp(), "s")) == b"ping"


def test_manager():
    with multiprocessing.Manager() as manager:
        assert manager.list([1, 2])[:] == [1, 2]
