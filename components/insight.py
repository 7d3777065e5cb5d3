"""The components that say what a run will cost, and what it used."""

from kfp.dsl import HTML, Markdown, Metrics, Output, PipelineTaskFinalStatus

from forestage.components.base import component


@component()
def plan(
    summary: Output[Markdown],
    machine_type: str = "",
    gpu_type: str = "",
    gpus: int = 0,
    nodes: int = 1,
    dataset_size: str = "",
    source: str = "",
    hours: float = 1.0,
    disk_tier: str = "",
    disk_type: str = "",
    files: int = 0,
    shard: bool = False,
    ssd: str = "",
    bucket_location: str = "",
    node_price: float = 0.0,
) -> None:
    """Says which disks and local SSDs a job needs, and what its storage costs.

    Args:
        machine_type: A Compute Engine machine type, such as a2-highgpu-4g. Or give gpu_type and gpus.
        gpu_type: A GPU type, such as nvidia-l4.
        gpus: GPUs on each node.
        nodes: How many nodes train.
        dataset_size: The dataset's size, such as 800GiB. Or give source.
        source: A gs:// folder to measure.
        hours: How long the run takes.
        disk_tier: low, medium, high, ultra or best.
        disk_type: A boot disk type, in place of a tier.
        files: How many files the dataset of dataset_size has.
        shard: Each node holds only its share of the dataset.
        ssd: How local SSDs are attached, as for `forestage plan --ssd`.
        bucket_location: Where the bucket is, as for `forestage plan --bucket-location`.
        node_price: What one node costs an hour, to include it in the total.
    """
    given = dict(locals())
    from forestage.steps.plan import plan

    plan(given)


@component()
def report(
    results: str,
    run_id: str,
    status: PipelineTaskFinalStatus,
    html: Output[HTML],
    markdown: Output[Markdown],
    metrics: Output[Metrics],
) -> None:
    """An exit handler: ends any job that the run left behind, and reports where its time and resources went.

    Args:
        results: The `results` that the run's training steps were given.
    """
    from forestage.steps.report import report

    report(results, run_id, html, markdown, metrics)
