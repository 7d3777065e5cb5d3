"""Softmax regression on the example digits, with MultiWorkerMirroredStrategy. Needs TensorFlow.

It finds the other workers in TF_CONFIG. It uses no Keras, so it runs the same beside Keras 2 and 3.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

STEPS_PER_EPOCH = 20


def read_images(paths: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    if not paths:
        sys.exit("$FORESTAGE_DATA has too few images. They are expected as <train|test>/<digit>/<name>.pgm.")
    images = np.array([np.loadtxt(path, skiprows=3, dtype=np.float32).ravel() / 16 for path in paths])
    return images, np.array([int(path.parent.name) for path in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    data, output = Path(os.environ["FORESTAGE_DATA"]), Path(os.environ["FORESTAGE_OUTPUT"])
    checkpoint = output / "checkpoint.npz"
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    paths = sorted(data.glob("train/[0-9]/*.pgm"))

    saved = {
        "weights": np.zeros((64, 10), np.float32),
        "bias": np.zeros(10, np.float32),
        "epoch": np.int64(0),
    }
    if checkpoint.exists():
        saved = dict(np.load(checkpoint))
        print(f"resuming after epoch {saved['epoch']}", flush=True)
    with strategy.scope():
        # Every worker starts from the chief's values.
        weights, bias, done = (tf.Variable(saved[name]) for name in ("weights", "bias", "epoch"))

    def own_batches(context: tf.distribute.InputContext) -> tf.data.Dataset:
        worker, workers = context.input_pipeline_id, context.num_input_pipelines
        images, digits = read_images(paths[worker::workers])
        print(f"worker {worker} of {workers} has {len(digits)} samples", flush=True)
        samples = tf.data.Dataset.from_tensor_slices((images, digits)).shuffle(len(digits), seed=worker)
        return samples.repeat().batch(max(1, len(paths) // STEPS_PER_EPOCH // context.num_replicas_in_sync))

    def replica_gradients(images: tf.Tensor, digits: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(digits, images @ weights + bias)
            loss = tf.reduce_mean(losses)
        return [loss, *tape.gradient(loss, [weights, bias])]

    def train_step(batch: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        per_replica = strategy.run(replica_gradients, args=batch)
        loss, *gradients = (strategy.reduce("MEAN", value, axis=None) for value in per_replica)
        for variable, gradient in zip((weights, bias), gradients, strict=True):
            variable.assign_sub(options.lr * gradient)
        return loss

    def save(path: Path, epoch: int) -> None:
        """Renamed into place, so that a sync never sees half a file."""
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, weights=weights.numpy(), bias=bias.numpy(), epoch=epoch)
        partial.replace(path)

    batches = iter(strategy.distribute_datasets_from_function(own_batches))
    compiled_step = tf.function(train_step, autograph=False)
    chief = strategy.extended.should_checkpoint
    epoch = int(done.numpy())
    while epoch < options.epochs:
        epoch += 1
        loss = np.mean([compiled_step(next(batches)) for _ in range(STEPS_PER_EPOCH)])
        if chief:
            save(checkpoint, epoch)
            if epoch % 5 == 0:
                print(f"epoch {epoch}: loss {loss:.3f}", flush=True)

    if chief:
        images, digits = read_images(sorted(data.glob("test/[0-9]/*.pgm")))
        accuracy = np.mean((images @ weights.numpy() + bias.numpy()).argmax(axis=1) == digits)
        save(output / "model.npz", epoch)
        (output / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
        print(f"held-out accuracy {accuracy:.3f}", flush=True)
    # A worker that left before the others had finished would look to them like a failure.
    strategy.reduce("SUM", strategy.run(lambda: tf.constant(1.0)), axis=None)


if __name__ == "__main__":
    main()
