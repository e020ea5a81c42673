"""For a shell script: `python -IS client.py SOCKET MODULE ARGUMENT...` has a warm server run that module."""

import json
import os
import socket
import sys
import time


def ask(request, files=()):
    socket.send_fds(server, [json.dumps(request).encode()], files)
    return json.loads(server.recv(100))


server = socket.socket(fileno=int(sys.argv[1]))
command = {"module": sys.argv[2], "arguments": sys.argv[3:], "path": []}
pid = ask(command | {"folder": os.getcwd(), "environment": dict(os.environ)}, [1, 2])
while (status := ask({"poll": pid})) is None:
    time.sleep(0.005)
sys.exit(status if status >= 0 else 128 - status)
