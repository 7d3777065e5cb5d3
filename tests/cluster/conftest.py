import pytest

from tests.cluster.fixtures import *  # noqa: F403


@pytest.fixture
def new_kubeflow(new_namespace):
    """Makes a namespace whose steps use the bucket server that STORAGE_EMULATOR_HOST names."""
    import os

    from tests.cluster.kubeflow import Kubeflow

    made = []

    def make(level="baseline"):
        made.append(Kubeflow(new_namespace(level), os.environ["STORAGE_EMULATOR_HOST"]))
        return made[-1]

    yield make
    for each in made:
        for run in each.runs:
            run.terminate()
        print(each.describe())


@pytest.fixture
def filled_bucket(bucket):
    from tests.cluster.kubeflow import fill_bucket
    from tests.cluster.runner.run import ARTIFACT_BUCKET

    bucket.create_bucket(ARTIFACT_BUCKET)
    fill_bucket()
    return bucket


@pytest.fixture
def kubeflow(filled_bucket, new_kubeflow):
    return new_kubeflow()


@pytest.fixture
def tfjobs(require):
    """For tests where any kind would do. A TFJob runs in the smallest image, and starts fastest."""
    require("kubeflow.org/v1", "tfjobs")
