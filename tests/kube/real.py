"""Small real jobs, started under a stock account."""

import time

from forestage.jobs.kube.backend import KubernetesBackend
from forestage.templates.render import render
from tests.cluster import settings


class Step:
    """What a pipeline step does with the backend."""

    def __init__(self, namespace, kubeconfig, monkeypatch, **options):
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        self.backend = KubernetesBackend(**options)
        monkeypatch.undo()
        self.namespace = namespace

    def renderer(self, prototype="tfjob", script="true", **params):
        basics = {"name": "job", "cloud": "onprem", "workers": 1, "gpus": 0, "command": ["sh", "-c", script]}
        images = {"image": settings.SHELL_IMAGE, "agent_image": settings.FORESTAGE_IMAGE}
        prototype, params = self.backend.adapt(prototype, {**basics, **images, **params})
        return lambda further: render(prototype, {**params, **further})

    def start(self, *arguments, inputs_hash="h", **params):
        renderer = self.renderer(*arguments, **params)
        return self.backend.start(params.get("name", "job"), renderer, inputs_hash=inputs_hash)


def observed(job, wanted):
    deadline = time.monotonic() + 150
    while not wanted(state := job.observe(1)):
        assert time.monotonic() < deadline, state
        assert not any(pod.agent_exit and pod.agent_exit.code for pod in state.pods), state
    return state
