"""Kubeflow Pipelines components. First name forestage's image, with `use_image` or FORESTAGE_IMAGE."""

from forestage.components.base import use_image
from forestage.components.data import prefetch, stage_out
from forestage.components.insight import plan, report
from forestage.components.sweep import list_trials, pick_best, run_trial
from forestage.components.training import mpi_job, pytorch_job, tf_job, train_job

__all__ = [
    "list_trials",
    "mpi_job",
    "pick_best",
    "plan",
    "prefetch",
    "pytorch_job",
    "report",
    "run_trial",
    "stage_out",
    "tf_job",
    "train_job",
    "use_image",
]
