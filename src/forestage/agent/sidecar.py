"""The agent's life: prepare the pod, let the trainer start, sync, flush, and wait to be stopped."""

import ctypes
import gc
import signal
import time
from collections.abc import Callable
from typing import NoReturn

from forestage.agent.config import Config
from forestage.agent.ending import Ending, in_background
from forestage.agent.inputs import copy_code, fetch_inputs, link_inputs
from forestage.agent.output import Output
from forestage.agent.pod import PodFolder, collect_dead_pods, describe_disk
from forestage.agent.watchdog import watched
from forestage.cache.prefetch import CachedDataset
from forestage.errors import ForestageError
from forestage.progress import log
from forestage.results.checkpoints import check_restorable
from forestage.results.run import Run
from forestage.units import format_duration
from forestage.usage.sampler import Sampler

_HEARTBEAT_SECONDS = 2


def warm_cache(config: Config) -> None:
    config.node.mkdir(parents=True, exist_ok=True)
    log.info(f"The cache is on {describe_disk(config.node)}.")
    fetch_inputs(config, Run(config.run) if config.run else None)


def run_agent(config: Config) -> None:
    folder = PodFolder(config.node, config.pod_uid)
    folder.occupy()
    ending = Ending(config, folder)
    log.info(f"The cache is on {describe_disk(config.node)}.")
    if config.shared_cache:
        collect_dead_pods(config.node)
    try:
        with watched(config, folder, ending):
            if config.run:
                Sidecar(config, folder, Run(config.run), ending).serve()
            else:
                _serve_inputs_only(config, folder, ending)
    except BaseException:
        if config.shared_cache and not folder.ready.exists():
            folder.remove()
        raise
    # SIGTERM may also come from a `kill` in the trainer's container, and kubelet then restarts the agent.
    if config.shared_cache and not folder.trainer_processes() and (config.run or not folder.has_output()):
        folder.remove()


def _serve_inputs_only(config: Config, folder: PodFolder, ending: Ending) -> None:
    if config.restore_from:
        raise ForestageError("restore_from needs results: there is nowhere to sync the restored files to.")
    datasets = fetch_inputs(config, None)
    if not folder.ready.exists():
        _lay_out(config, folder, datasets)
        log.warning("The job has no results parameter, so nothing that the trainer writes is kept.")
        folder.ready.touch()
    ending.terminated.wait()


def _lay_out(config: Config, folder: PodFolder, datasets: dict[str, CachedDataset]) -> None:
    folder.clear()
    link_inputs(datasets, folder.inputs)
    if config.code:
        copy_code(config, config.code, folder.code)


class Sidecar:
    def __init__(self, config: Config, folder: PodFolder, run: Run, ending: Ending) -> None:
        self._config, self._folder, self._run, self._ending = config, folder, run, ending
        self._attempt = run.attempt(config.attempt)
        self._sampler = Sampler(
            run.uri,
            attempt=config.attempt,
            replica=config.replica,
            pod_uid=config.pod_uid,
            pod_name=config.pod_name,
            dcgm_url=config.dcgm_url,
            local=config.local,
        )
        self._output = Output(config, run, folder, self._sampler.uploaded)

    def serve(self) -> None:
        if self._folder.ready.exists():
            self._resume()
        elif not self._prepare():
            log.info("The job has ended already, so this replacement pod starts no trainer.")
            while True:
                signal.pause()
        in_background(self._poll_for_request)
        in_background(self._beat)
        self._sync_until_the_end()
        while not self._ending.flush_due.wait(60):
            self._folder.show_life()

        terminated = self._ending.terminated.is_set()
        self._sampler.mark("flush_started")
        self._flush(self._ending.begun_at)
        self._sampler.mark("flush_ended")
        self._sampler.stop()
        if not terminated:
            _return_memory()
            self._ending.terminated.wait()
            self._flush(self._ending.terminated_at)
        if self._config.detached:
            self._insist(self._stage_for_people)

    def _prepare(self) -> bool:
        config, run = self._config, self._run
        if run.is_complete():
            raise ForestageError(
                f"{run.uri} already holds a complete run, which a new job must not change. Give the job "
                f"another name or results folder; restore_from={run.uri} continues from these results."
            )
        run.client.check_writable(run.uri)
        if config.restore_from and config.attempt == 1 and not self._attempt.start():
            check_restorable(Run(config.restore_from))
        self._sampler.start()
        self._sampler.mark("prefetch_started")
        self._datasets = fetch_inputs(config, run)
        for dataset in self._datasets.values():
            self._sampler.prefetched(dataset.stats)
        _lay_out(config, self._folder, self._datasets)

        if not self._output.begin():
            return False
        self._sampler.mark("prefetch_ended")
        self._folder.ready.touch()
        log.info("Ready: the trainer may start.")
        _return_memory()
        return True

    def _resume(self) -> None:
        log.info("The agent was restarted, and carries on.")
        self._sampler.start()
        self._output.resume()
        try:
            self._datasets = fetch_inputs(self._config, self._run)
        except ForestageError as error:
            log.warning(f"The trainer's inputs are no longer safe from eviction: {error}")

    def _sync_until_the_end(self) -> None:
        interval = self._config.sync_interval
        # By the clock, so that all replicas catch their parts of a checkpoint at one moment.
        while not self._ending.begun.wait(interval - time.time() % interval):
            cpu = time.thread_time()
            try:
                self._folder.show_life()
                self._output.syncer.sync(self._ending.begun)
            except (ForestageError, OSError) as error:
                log.warning(f"The sync failed, and is tried again in {format_duration(interval)}: {error}")
            if time.thread_time() - cpu > 0.1:
                _return_memory()

    def _poll_for_request(self) -> None:
        # All replicas together ask at most 100 times a second.
        pause = max(0.1 if self._config.local else 0.5, len(self._config.replicas) / 100)
        while not self._config.detached and not self._ending.flush_due.is_set():
            try:
                if self._run.client.stat(self._attempt.flush_request):
                    self._ending.request_flush()
            except ForestageError as error:
                log.warning(f"Cannot see whether a flush is requested: {error}")
                self._ending.flush_due.wait(10)
            self._ending.flush_due.wait(pause)

    def _beat(self) -> NoReturn:
        self._ending.flush_due.wait()
        # From here, as a periodic sync may still be uploading.
        self._output.status.expect_flush()
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            self._output.status.beat()

    def _flush(self, ended_at: float) -> None:
        def flush() -> None:
            if not self._run.is_complete():
                self._output.status.flushing = True
                self._output.flush(ended_at, self._ending.terminated)
            self._output.status.flushing = False

        self._insist(flush)

    def _stage_for_people(self) -> None:
        if self._run.stage_when_flushed(self._config.attempt, self._config.replicas):
            log.info(
                f"Every replica has flushed, and the results are in {self._run.uri}. If the job succeeded, "
                f"`forestage publish {self._run.uri}` marks them complete."
            )

    def _insist(self, action: Callable[[], None]) -> None:
        """Tries until nothing has been stored for the whole of the patience, and so holds the pod."""
        give_up, stored, pause = 0.0, -1, 0.25
        while True:
            try:
                return action()
            except (ForestageError, OSError) as error:
                if self._output.syncer.uploader.stored > stored:
                    stored, give_up = (
                        self._output.syncer.uploader.stored,
                        time.monotonic() + self._config.patience,
                    )
                left = give_up - time.monotonic()
                if left <= 0:
                    raise ForestageError(
                        f"gave up after {format_duration(self._config.patience)}, and the files in "
                        f"{self._folder.output} are not all in the bucket: {error}"
                    ) from None
                log.warning(
                    f"Cannot store the results. Holding the pod for {format_duration(left)} more: {error}"
                )
                self._output.status.failing(str(error))
            time.sleep(min(pause, left))
            pause = min(2 * pause, 15)


def _return_memory() -> None:
    """The allocators keep what a sync of many files has freed, and the agent is idle for most of its life."""
    gc.collect()
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
