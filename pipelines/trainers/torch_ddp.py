"""Softmax regression on the example digits, with DistributedDataParallel on CPUs. Needs PyTorch and numpy.

It finds the other processes in RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, which a PyTorchJob and
torchrun both set.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS_PER_EPOCH = 20


def as_tensors(folder: Path, share: slice) -> tuple[torch.Tensor, torch.Tensor]:
    paths = sorted(folder.glob("[0-9]/*.pgm"))[share]
    if not paths:
        sys.exit(f"{folder} has too few images. They are expected as <digit>/<name>.pgm.")
    images = torch.tensor([[int(value) / 16 for value in path.read_text().split()[4:]] for path in paths])
    return images, torch.tensor([int(path.parent.name) for path in paths])


def save(path: Path, layer: torch.nn.Linear, epoch: int) -> None:
    """Renamed into place, so that a sync never sees half a file."""
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, weights=layer.weight.detach().numpy().T, bias=layer.bias.detach().numpy(), epoch=epoch)
    partial.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    data, output = Path(os.environ["FORESTAGE_DATA"]), Path(os.environ["FORESTAGE_OUTPUT"])
    checkpoint = output / "checkpoint.npz"
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    images, digits = as_tensors(data / "train", slice(rank, None, ranks))
    print(f"rank {rank} of {ranks} has {len(digits)} samples", flush=True)

    torch.manual_seed(0)
    layer, done = torch.nn.Linear(64, 10), torch.tensor(0)
    if rank == 0 and checkpoint.exists():
        with np.load(checkpoint) as saved:
            layer.load_state_dict(
                {"weight": torch.tensor(saved["weights"].T), "bias": torch.tensor(saved["bias"])}
            )
            done = torch.tensor(int(saved["epoch"]))
        print(f"resuming after epoch {int(done)}", flush=True)
    dist.broadcast(done, src=0)
    model = DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=options.lr)

    for epoch in range(int(done) + 1, options.epochs + 1):
        torch.manual_seed(epoch * ranks + rank)
        # Every rank takes the same number of steps, whatever its share: each step waits for all of them.
        for batch in torch.randperm(len(digits)).tensor_split(STEPS_PER_EPOCH):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images[batch]), digits[batch])
            loss.backward()
            optimizer.step()
        if rank == 0:
            save(checkpoint, layer, epoch)
            if epoch % 5 == 0:
                print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)

    if rank == 0:
        images, digits = as_tensors(data / "test", slice(None))
        accuracy = (layer(images).argmax(dim=1) == digits).double().mean().item()
        save(output / "model.npz", layer, max(int(done), options.epochs))
        (output / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
        print(f"held-out accuracy {accuracy:.3f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
