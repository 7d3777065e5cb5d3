"""Meets its peers as torchrun does, by the PET_ variables."""

import os
import threading

from common import dataset_digest, exchange, gather, save

rank, port = int(os.environ["PET_NODE_RANK"]), os.environ["PET_MASTER_PORT"]
if rank == 0:
    threading.Thread(target=gather, args=(port, int(os.environ["PET_NNODES"]))).start()
everyone = dict(exchange(os.environ["PET_MASTER_ADDR"], port, [rank, dataset_digest()]))
save("model.json" if rank == 0 else f"rank-{rank}.json", everyone)
