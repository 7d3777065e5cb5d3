"""The components on either side of training."""

from typing import NamedTuple

from kfp.dsl import Model, Output

from forestage.components.base import component


@component("mpijob")
def prefetch(
    source: str,
    results: str,
    run_id: str,
    include: list[str] = [],
    exclude: list[str] = [],
    inputs: dict[str, str] = {},
    cache: str = "emptydir",
    workers: int = 1,
    gpus: int = 0,
    accelerator: str = "",
    cloud: str = "gke",
    options: str = "",
    templates: dict[str, str] = {},
    task_name: str = "",
    task_id: str = "",
) -> NamedTuple("Outputs", [("dataset", str), ("inputs", dict), ("nodes", list)]):  # type: ignore[valid-type]
    """Pins one version of a dataset. With a shared cache, it also warms the nodes before any GPU is claimed.

    Args:
        source: The gs:// folder or object to train on, an earlier job's results, or a pinned manifest.
        include: Globs of the files to take. Empty takes all.
        exclude: Globs of the files to leave out.

    Returns:
        dataset: The URI of the dataset's manifest.
        inputs: The URIs of the other inputs' manifests, by name.
        nodes: The nodes that were warmed.
    """
    given = dict(locals())
    from forestage.steps.prefetch import prefetch

    return prefetch(given)


@component()
def stage_out(
    job: str,
    model: Output[Model],
    max_artifact_size: str = "2Gi",
) -> NamedTuple("Outputs", [("uri", str)]):  # type: ignore[valid-type]
    """Checks every replica's files and publishes them as the job's results.

    Args:
        job: The `job` output of a training step.
        max_artifact_size: Results up to this size are also copied into the Model artifact.

    Returns:
        uri: The folder that holds the results.
        model: The results. Its metadata has their `uri` and the numbers in the trainer's metrics.json.
    """
    from forestage.steps.stage_out import stage_out

    return stage_out(job, model, max_artifact_size)
