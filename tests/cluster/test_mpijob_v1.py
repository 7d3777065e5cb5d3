"""Training Operator's MPIJob, which starts ranks with kubectl exec."""

import pytest

from forestage.components import mpi_job
from tests.cluster import scenarios

pytestmark = pytest.mark.cluster


def test_mpi_job_uses_the_version_that_the_cluster_serves(require, kubeflow):
    require("kubeflow.org/v1", "mpijobs")

    run = kubeflow.train(mpi_job, **scenarios.mpi_inputs(kubeflow), ranks_per_worker=2)

    scenarios.check_mpi_results(kubeflow.results(run))
    kubeflow.await_nothing_left("kubeflow.org/v1/mpijobs")
