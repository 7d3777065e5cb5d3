"""Softmax regression on the example digits, by data-parallel SGD. Needs numpy and mpi4py.

Each rank holds its own share of the samples, and the gradients are summed over all ranks at every step.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

STEPS_PER_EPOCH = 20


def load(folder: Path, rank: int = 0, ranks: int = 1) -> tuple[np.ndarray, np.ndarray]:
    paths = sorted(folder.glob("[0-9]/*.pgm"))[rank::ranks]
    if not paths:
        sys.exit(f"{folder} has too few images. They are expected as <digit>/<name>.pgm.")
    pixels = np.array([path.read_text().split()[4:] for path in paths], dtype=float) / 16
    return pixels, np.array([int(path.parent.name) for path in paths])


def save(path: Path, parameters: np.ndarray, epoch: int) -> None:
    """Renamed into place, so that a sync never sees half a file."""
    partial = path.with_suffix(".partial.npz")
    np.savez(partial, weights=parameters[:-1], bias=parameters[-1], epoch=epoch)
    partial.replace(path)


def restore(checkpoint: Path) -> tuple[np.ndarray, int]:
    if not checkpoint.exists():
        return np.zeros((65, 10)), 0
    with np.load(checkpoint) as saved:
        print(f"resuming after epoch {saved['epoch']}", flush=True)
        return np.vstack([saved["weights"], saved["bias"]]), int(saved["epoch"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    data, output = Path(os.environ["FORESTAGE_DATA"]), Path(os.environ["FORESTAGE_OUTPUT"])
    world = MPI.COMM_WORLD
    chief = world.rank == 0

    pixels, digits = load(data / "train", world.rank, world.size)
    print(f"rank {world.rank} of {world.size} has {len(digits)} samples", flush=True)
    # The last row of the parameters is the bias.
    inputs, targets = np.column_stack([pixels, np.ones(len(pixels))]), np.eye(10)[digits]
    batch_size = world.allreduce(len(digits)) / STEPS_PER_EPOCH
    parameters, done = world.bcast(restore(output / "checkpoint.npz") if chief else None)

    for epoch in range(done + 1, options.epochs + 1):
        order = np.random.default_rng([epoch, world.rank]).permutation(len(digits))
        loss = 0.0
        for batch in np.array_split(order, STEPS_PER_EPOCH):
            scores = inputs[batch] @ parameters
            log_odds = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
            loss -= (log_odds * targets[batch]).sum()
            gradient = inputs[batch].T @ (np.exp(log_odds) - targets[batch])
            world.Allreduce(MPI.IN_PLACE, gradient)
            parameters -= options.lr * gradient / batch_size
        loss = world.allreduce(loss) / (batch_size * STEPS_PER_EPOCH)
        if chief:
            save(output / "checkpoint.npz", parameters, epoch)
            if epoch % 5 == 0:
                print(f"epoch {epoch}: loss {loss:.3f}", flush=True)

    if chief:
        pixels, digits = load(data / "test")
        accuracy = np.mean((pixels @ parameters[:-1] + parameters[-1]).argmax(axis=1) == digits)
        save(output / "model.npz", parameters, max(done, options.epochs))
        (output / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
        print(f"held-out accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
