"""Small trainers that use what each operator provides, without the weight of TensorFlow or PyTorch."""

import hashlib
import json
import os
import socket
import time
from pathlib import Path

OUTPUT = Path(os.environ["FORESTAGE_OUTPUT"])


def dataset_digest():
    folder = Path(os.environ["FORESTAGE_DATA"])
    files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    return hashlib.sha256(
        b"".join(name.encode() + files[name].read_bytes() for name in sorted(files))
    ).hexdigest()


def save(name, value):
    (OUTPUT / name).write_text(json.dumps(value))


def connect(host, port):
    """Keeps trying, as a peer's name resolves only once its pod is ready."""
    while True:
        try:
            return socket.create_connection((host, int(port)))
        except OSError:
            time.sleep(0.3)


def send(connection, value):
    connection.sendall(json.dumps(value).encode() + b"\n")


def receive(connection):
    return json.loads(connection.makefile().readline())


def gather(port, count):
    """Takes one value from each of `count` peers, and answers each with all of them."""
    with socket.create_server(("", int(port))) as server:
        peers = [server.accept()[0] for _ in range(count)]
    values = [receive(peer) for peer in peers]
    for peer in peers:
        send(peer, values)


def exchange(host, port, value):
    with connect(host, port) as connection:
        send(connection, value)
        return receive(connection)
