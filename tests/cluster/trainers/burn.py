"""Uses known amounts of CPU, disk and network: burn.py SECONDS BYTES BUCKET_URL."""

import mmap
import os
import sys
import time
from urllib.request import Request, urlopen

seconds, size, url = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


def burn():
    while time.process_time() < seconds / 3:
        sum(range(10_000))


for _ in range(2):
    if os.fork() == 0:
        burn()
        os._exit(0)

with urlopen(f"{url}/storage/v1/b/b/o/payload?alt=media") as reply:
    payload = reply.read()
urlopen(Request(f"{url}/upload/storage/v1/b/b/o?uploadType=media&name=echo", payload[: size // 2])).close()

# Both bypass the page cache, so that every byte reaches the disk.
block = mmap.mmap(-1, 2**20)
scratch = os.open("scratch", os.O_CREAT | os.O_RDWR | os.O_DIRECT)
for offset in range(0, 4 * size, len(block)):
    os.pwritev(scratch, [block], offset)
for offset in range(0, 3 * size, len(block)):
    os.preadv(scratch, [block], offset)
os.remove("scratch")

burn()
os.wait()
os.wait()
