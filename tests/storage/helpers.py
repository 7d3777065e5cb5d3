import random
import subprocess
import sys
import time
from pathlib import Path

from forestage.storage.uri import Uri

SOURCE = Uri("b", "train")


def content(size, seed=0):
    return random.Random(f"{seed} {size}").randbytes(size)


def put_all(gcs, objects, prefix="train/"):
    for name, data in objects.items():
        gcs.put("b", prefix + name, data)
    return objects


def samples(count, size=100):
    return {f"{number % 7}/{number:05}.bin": content(size, number) for number in range(count)}


def write_tree(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return files


def read_tree(folder):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def start(*arguments, **options):
    command = [sys.executable, "-m", "forestage", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
