"""The training components. Each renders a job, follows it, and ends once all its files are in the bucket.

KFP reads a component's inputs from its signature, so each spells out the common ones. Their descriptions
come from the prototypes, and a test keeps types and defaults in step with those.
"""

from typing import NamedTuple

from forestage.components.base import component


@component("mpijob", checked=True)
def mpi_job(
    results: str,
    image: str,
    command: list[str],
    run_id: str,
    dataset: str = "",
    workers: int = 1,
    gpus: int = 0,
    ranks_per_worker: int = 0,
    mpi_implementation: str = "OpenMPI",
    accelerator: str = "",
    gpu_resource: str = "",
    cloud: str = "gke",
    cache: str = "emptydir",
    cpu: str = "",
    memory: str = "",
    env: dict[str, str] = {},
    secrets: dict[str, str] = {},
    inputs: dict[str, str] = {},
    code: str = "",
    name: str = "",
    preferred_nodes: list[str] = [],
    max_restarts: int = 3,
    start_timeout: str = "30m",
    options: str = "",
    templates: dict[str, str] = {},
    prototype: str = "",
    task_name: str = "",
    task_id: str = "",
) -> NamedTuple("Outputs", [("job", str)]):  # type: ignore[valid-type]
    """Trains with MPI, one rank per GPU, as an MPIJob.

    Returns:
        job: The job's folder in the bucket, for stage_out.
    """
    given = dict(locals())
    from forestage.steps.train import train

    return train("mpijob", given)


@component("tfjob", checked=True)
def tf_job(
    results: str,
    image: str,
    command: list[str],
    run_id: str,
    dataset: str = "",
    workers: int = 1,
    gpus: int = 0,
    chief: bool = False,
    parameter_servers: int = 0,
    evaluator: bool = False,
    accelerator: str = "",
    gpu_resource: str = "",
    cloud: str = "gke",
    cache: str = "emptydir",
    cpu: str = "",
    memory: str = "",
    env: dict[str, str] = {},
    secrets: dict[str, str] = {},
    inputs: dict[str, str] = {},
    code: str = "",
    name: str = "",
    preferred_nodes: list[str] = [],
    max_restarts: int = 3,
    start_timeout: str = "30m",
    options: str = "",
    templates: dict[str, str] = {},
    prototype: str = "",
    task_name: str = "",
    task_id: str = "",
) -> NamedTuple("Outputs", [("job", str)]):  # type: ignore[valid-type]
    """Trains with TensorFlow, as a TFJob.

    Returns:
        job: The job's folder in the bucket, for stage_out.
    """
    given = dict(locals())
    from forestage.steps.train import train

    return train("tfjob", given)


@component("pytorchjob", checked=True)
def pytorch_job(
    results: str,
    image: str,
    command: list[str],
    run_id: str,
    dataset: str = "",
    workers: int = 1,
    gpus: int = 0,
    processes_per_worker: int = 0,
    accelerator: str = "",
    gpu_resource: str = "",
    cloud: str = "gke",
    cache: str = "emptydir",
    cpu: str = "",
    memory: str = "",
    env: dict[str, str] = {},
    secrets: dict[str, str] = {},
    inputs: dict[str, str] = {},
    code: str = "",
    name: str = "",
    preferred_nodes: list[str] = [],
    max_restarts: int = 3,
    start_timeout: str = "30m",
    options: str = "",
    templates: dict[str, str] = {},
    prototype: str = "",
    task_name: str = "",
    task_id: str = "",
) -> NamedTuple("Outputs", [("job", str)]):  # type: ignore[valid-type]
    """Trains with PyTorch, as a PyTorchJob.

    Returns:
        job: The job's folder in the bucket, for stage_out.
    """
    given = dict(locals())
    from forestage.steps.train import train

    return train("pytorchjob", given)


@component("trainjob", checked=True)
def train_job(
    results: str,
    image: str,
    command: list[str],
    run_id: str,
    dataset: str = "",
    workers: int = 1,
    gpus: int = 0,
    framework: str = "torch",
    accelerator: str = "",
    gpu_resource: str = "",
    cloud: str = "gke",
    cache: str = "emptydir",
    cpu: str = "",
    memory: str = "",
    env: dict[str, str] = {},
    secrets: dict[str, str] = {},
    inputs: dict[str, str] = {},
    code: str = "",
    name: str = "",
    preferred_nodes: list[str] = [],
    max_restarts: int = 3,
    start_timeout: str = "30m",
    options: str = "",
    templates: dict[str, str] = {},
    prototype: str = "",
    task_name: str = "",
    task_id: str = "",
) -> NamedTuple("Outputs", [("job", str)]):  # type: ignore[valid-type]
    """Trains with PyTorch or MPI, as a Kubeflow Trainer TrainJob.

    Returns:
        job: The job's folder in the bucket, for stage_out.
    """
    given = dict(locals())
    from forestage.steps.train import train

    return train("trainjob", given)
