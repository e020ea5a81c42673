"""For a shell script: `python -IS client.py SOCKET MODULE ARGUMENT...` has a warm server run that module.

It starts hundreds of times, so it does without `json` and `socket`, which would double its cost.
"""

import _socket
import marshal
import os
import sys
import time


def ask(request, files=()):
    numbers = b"".join(file.to_bytes(4, sys.byteorder) for file in files)
    server.sendmsg([marshal.dumps(request)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    return marshal.loads(server.recv(100))


server = _socket.socket(fileno=int(sys.argv[1]))
command = {"module": sys.argv[2], "arguments": sys.argv[3:], "path": []}
pid = ask(command | {"folder": os.getcwd(), "environment": dict(os.environ)}, [1, 2])
while (status := ask({"poll": pid})) is None:
    time.sleep(0.005)
sys.exit(status if status >= 0 else 128 - status)
