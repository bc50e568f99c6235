"""Tries the simulator's metadata service as a user, as soon as this user exists."""

import os
import socket
import sys
import time
from pathlib import Path

uid, address = int(sys.argv[1]), sys.argv[2]
while f":{uid}:" not in Path("/etc/passwd").read_text():
    time.sleep(0.5)
os.setuid(uid)
is_open = socket.socket().connect_ex((address, 80)) == 0
Path("/tmp/first-try").write_text("open" if is_open else "closed")
