"""Prints what an agent costs: `python -m tests.agent.measure [FILES]`. It runs against the emulator."""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from forestage.emulator import Emulator
from tests.agent.pods import Job, wait_until


def timed(label, process, action):
    started, cpu = time.monotonic(), sum(process.cpu_times()[:4])
    action()
    print(f"{label}: {time.monotonic() - started:.2f} s, {sum(process.cpu_times()[:4]) - cpu:.2f} s of CPU")


def main(files):
    with Emulator(log_requests=False) as gcs, tempfile.TemporaryDirectory() as folder:
        gcs.create_bucket("b")
        os.environ["STORAGE_EMULATOR_HOST"] = gcs.url
        job = Job(gcs, Path(folder, "node"), "run", ["worker-0"])
        pod = job.agent(sync_interval="10s", env={"FORESTAGE_LOCAL": "", "FORESTAGE_SETTLE_TIME": ""})
        try:
            agent = psutil.Process(pod.process.pid)
            timed("start to ready", agent, pod.ready)
            for number in range(files):
                pod.write(f"../new/{number // 1000}/{number}", b"x" * 100, rename=False)
            if files:
                (pod.folder.path / "new").rename(pod.out / "new")
                timed("first sync", agent, lambda: wait_until(lambda: "Synced" in pod.said(), 900))
                time.sleep(15)
            timed("idle", agent, lambda: time.sleep(30))
            print(f"idle memory: {agent.memory_info().rss / 1e6:.0f} MB")
            job.run.request_flush(1)
            timed("request to receipt", agent, lambda: wait_until(job.flushed, 900))
            timed("publish, with the emulator", psutil.Process(), lambda: job.run.publish(1, job.replicas))
        finally:
            pod.stop()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
