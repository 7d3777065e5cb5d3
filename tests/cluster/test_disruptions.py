"""A job that loses a worker starts again from its last sync, and its report shows two attempts."""

import pytest

from forestage.components import mpi_job, pytorch_job, tf_job, train_job
from tests.cluster import scenarios, settings
from tests.cluster.resuming import check_resumes

pytestmark = pytest.mark.cluster


def test_mpijob_whose_worker_is_deleted(require, kubeflow, filled_bucket):
    require("kubeflow.org/v2beta1", "mpijobs")
    check_resumes(kubeflow, filled_bucket, mpi_job, "worker-1", "killed", image=settings.OPENMPI_IMAGE)
    kubeflow.await_nothing_left("mpijobs")


def test_tfjob_whose_worker_is_preempted(tfjobs, kubeflow, filled_bucket):
    check_resumes(kubeflow, filled_bucket, tf_job, "worker-1", "preempted")
    kubeflow.await_nothing_left("tfjobs")


def test_pytorchjob_whose_master_is_deleted(require, kubeflow, filled_bucket):
    require("kubeflow.org/v1", "pytorchjobs")
    check_resumes(kubeflow, filled_bucket, pytorch_job, "master-0", "killed")
    kubeflow.await_nothing_left("pytorchjobs")


def test_trainjob_whose_node_is_preempted(require, kubeflow, filled_bucket):
    require("trainer.kubeflow.org/v1alpha1", "trainjobs")
    scenarios.add_runtime(kubeflow, "torch")
    check_resumes(kubeflow, filled_bucket, train_job, "node-1", "preempted")
    kubeflow.await_nothing_left("trainjobs")
