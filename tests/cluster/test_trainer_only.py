"""A default Kubeflow serves TrainJob and no other job kind."""

import pytest

from forestage.components import pytorch_job, tf_job
from tests.cluster import scenarios
from tests.cluster.kubeflow import shell
from tests.cluster.resuming import check_resumes

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def _only_trainjobs(require):
    require("trainer.kubeflow.org/v1alpha1", "trainjobs")
    require("kubeflow.org/v2beta1", "mpijobs", served=False)
    for plural in ("mpijobs", "pytorchjobs", "tfjobs"):
        require("kubeflow.org/v1", plural, served=False)


def test_mpi_pipeline_uses_a_trainjob(kubeflow):
    scenarios.add_runtime(kubeflow, "mpi")

    run = kubeflow.run_ready("mpi", **scenarios.mpi_inputs(kubeflow), ranks_per_worker=2)

    scenarios.check_mpi_results(scenarios.pipeline_results(run))
    kubeflow.await_nothing_left("trainjobs")


def test_pytorch_pipeline_uses_a_trainjob(kubeflow):
    scenarios.add_runtime(kubeflow, "torch")

    run = kubeflow.run_ready("pytorch", **scenarios.TORCH_INPUTS)

    scenarios.check_torch_results(scenarios.pipeline_results(run))
    kubeflow.await_nothing_left("trainjobs")


def test_a_deleted_worker_leads_to_a_second_attempt(kubeflow, filled_bucket):
    scenarios.add_runtime(kubeflow, "torch")
    check_resumes(kubeflow, filled_bucket, pytorch_job, "node-1", "killed")
    kubeflow.await_nothing_left("trainjobs")


@pytest.mark.parametrize(
    ("component", "fix"), [(tf_job, "Install Training Operator"), (pytorch_job, "trainjob-runtime")]
)
def test_what_is_missing_is_named_up_front(kubeflow, component, fix):
    assert fix in kubeflow.failure(kubeflow.train(component, **shell("true")))
    assert not kubeflow.namespace.list("trainjobs")
