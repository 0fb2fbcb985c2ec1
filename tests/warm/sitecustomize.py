"""Python imports this as it starts. It has `server.py` run the program instead, and ends as that ends."""

import json
import os
import signal
import socket
import sys


def hand_over(address):
    files = [fd for fd in map(int, os.listdir("/dev/fd")) if os.path.exists(f"/dev/fd/{fd}")]  # noqa: PTH110, PTH208
    request = {
        "arguments": sys.orig_argv[1:],
        "environment": dict(os.environ),
        "files": files,
        "folder": os.getcwd(),  # noqa: PTH109
        "path": sys.path,
    }
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], files)
        server.sendall(json.dumps(request).encode() + b"\n")
        code = int(server.recv(8))
    if code < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(code)


# Another environment's Python, or one with options of its own, starts as usual.
_first = sys.orig_argv[1] if len(sys.orig_argv) > 1 else "-"
if sys.prefix == os.environ.get("WARM_PREFIX") and (_first in ("-c", "-m") or not _first.startswith("-")):
    hand_over(os.environ["WARM_SOCKET"])
