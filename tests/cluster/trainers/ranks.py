"""Every MPI rank tells rank 0 what it sees."""

import os
import socket
import sys

import numpy
from common import dataset_digest, save
from mpi4py import MPI

world = MPI.COMM_WORLD
total = numpy.zeros(1)
world.Allreduce(numpy.array([world.rank + 1.0]), total)
seen = {
    "host": socket.gethostname(),
    "uid": os.getuid(),
    "dataset": dataset_digest(),
    "arguments": sys.argv[1:],
    "env": {name: value for name, value in os.environ.items() if name.startswith("TEST_")},
}
everyone = world.gather(seen)
print(f"rank {world.rank} has trained")
save(f"rank-{world.rank}.json", seen["host"])
if world.rank == 0:
    save("model.json", {"total": total[0], "ranks": everyone})
