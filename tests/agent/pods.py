"""Pods and jobs without a cluster."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import uuid

from forestage.agent.config import Config
from forestage.agent.output import Output
from forestage.agent.pod import PodFolder
from forestage.results.run import Run
from forestage.storage.uri import Uri

SETTLE = 0.05


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


class Pod:
    """A pod's folder, as its trainer would use it."""

    def __init__(self, job, replica, uid=None, env=(), **settings):
        role, index = replica.split("-")
        agent = {"version": 1, "run": str(job.run.uri), "replicas": job.replicas, "sync_interval": "0.1s"}
        self.env = {
            "FORESTAGE_NODE": str(job.node),
            "FORESTAGE_POD_UID": uid or uuid.uuid4().hex,
            "FORESTAGE_ROLE": role,
            "FORESTAGE_INDEX": index,
            "FORESTAGE_LOCAL": "1",
            "FORESTAGE_SETTLE_TIME": str(SETTLE),
            "FORESTAGE_AGENT": json.dumps(agent | settings),
            **dict(env),
        }
        self.folder = PodFolder(job.node, self.env["FORESTAGE_POD_UID"])
        self.out = self.folder.output

    def write(self, path, data, *, rename=True):
        target = self.out / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if rename:
            scratch = self.folder.path / "scratch"
            scratch.write_bytes(data)
            scratch.replace(target)
        else:
            target.write_bytes(data)
        return self

    def files(self):
        return files_in(self.out)


class SteppedPod(Pod):
    """With the agent's engine in this process, so that a test decides the order of events."""

    def begin(self, run):
        self.folder.private.mkdir(parents=True)
        self.folder.clear()
        self.output = Output(Config.from_environment(self.env), run, self.folder, lambda *_: None)
        self.started = self.output.begin()
        return self

    def sync(self):
        self.output.syncer.sync(threading.Event())
        return self

    def flush(self, *, terminated=False):
        event = threading.Event()
        if terminated:
            event.set()
        self.output.flush(self.last_activity(), event)
        return self

    def terminate(self):
        return self.flush(terminated=True)

    def last_activity(self):
        """The trainer ends right after its last write, however slowly the test runs."""
        return max((path.lstat().st_ctime for path in self.out.rglob("*")), default=time.time())


class AgentPod(Pod):
    """With the real command beside it."""

    def start(self, *arguments):
        self.log = self.folder.path.parent.parent.parent / f"{uuid.uuid4().hex}.log"
        with self.log.open("wb") as log:
            command = [sys.executable, "-m", "forestage", "agent", *arguments]
            self.process = subprocess.Popen(command, env=os.environ | self.env, stderr=log)
        return self

    def ready(self):
        wait_until(lambda: self.folder.ready.exists() or self.process.poll() is not None)
        assert self.folder.ready.exists(), self.said()
        return self

    def said(self):
        return self.log.read_text()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)


class Job:
    def __init__(self, gcs, node, name, replicas):
        self.gcs, self.node, self.name, self.replicas = gcs, node, name, replicas
        self.run = Run(Uri("b", name))
        self.pods = []

    def pod(self, replica="worker-0", **settings):
        self.pods.append(pod := SteppedPod(self, replica, **settings))
        return pod.begin(self.run)

    def attempt(self, number=1, **settings):
        return [self.pod(replica, attempt=number, **settings) for replica in self.replicas]

    def agent(self, replica="worker-0", *arguments, **settings):
        self.pods.append(pod := AgentPod(self, replica, **settings))
        return pod.start(*arguments)

    def flushed(self, attempt=1):
        return all(status.done for status in self.run.flush_status(attempt, self.replicas).values())

    def publish(self, attempt=1):
        self.result = self.run.publish(attempt, self.replicas)
        return self.top()

    def top(self):
        names = (name.removeprefix(f"{self.name}/") for name in self.gcs.names("b", f"{self.name}/"))
        return {
            name: self.gcs.get("b", f"{self.name}/{name}")
            for name in names
            if not name.startswith(".forestage/")
        }

    def objects(self):
        return self.gcs.names("b", f"{self.name}/.forestage/objects/")

    def synced(self, attempt=1):
        return {path for tree in self.run.attempt(attempt).last_syncs().values() for path in tree.files}
