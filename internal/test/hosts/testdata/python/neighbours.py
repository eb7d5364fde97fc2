"""Opens a server, two Unix sockets and a terminal, and prints which of them a command reaches.

    neighbours.py PREFIX...    runs the command behind PREFIX, such as `sandbox run --`
"""

import os
import socket
import subprocess
import sys
import tempfile


def probe(port, path, terminal):
    attempts = {
        "port": lambda: socket.socket().connect(("127.0.0.1", int(port))),
        "socket": lambda: socket.socket(socket.AF_UNIX).connect(path),
        "abstract": lambda: socket.socket(socket.AF_UNIX).connect("\0" + path),
        "terminal": lambda: os.open(terminal, os.O_RDWR | os.O_NOCTTY),
    }
    reached = []
    for name, attempt in attempts.items():
        try:
            attempt()
            reached.append(name)
        except OSError:
            pass
    print("reached:", " ".join(reached) or "nothing")


def listen(family, address):
    server = socket.socket(family)
    server.bind(address)
    server.listen()
    return server


if sys.argv[1] == "probe":
    probe(*sys.argv[2:])
else:
    path = os.path.join(tempfile.mkdtemp(dir="/tmp"), "s")
    servers = [listen(socket.AF_INET, ("127.0.0.1", 0)), listen(socket.AF_UNIX, path), listen(socket.AF_UNIX, "\0" + path)]
    _, terminal = os.openpty()
    targets = [str(servers[0].getsockname()[1]), path, os.ttyname(terminal)]
    subprocess.run([*sys.argv[1:], sys.executable, __file__, "probe", *targets], check=True)
