"""Fills a new pod's output folder from the last sync."""

import os
import time
from pathlib import Path

from forestage.agent.config import Config
from forestage.agent.files import is_log
from forestage.agent.ledger import Entry, Ledger, signature_of
from forestage.agent.pod import PodFolder
from forestage.progress import Progress, log
from forestage.results.checkpoints import starting_point
from forestage.results.records import NOTE, Start, despite_pruning
from forestage.results.run import Run
from forestage.results.trees import StoredFile, Tree, merge, parents
from forestage.storage import bulk
from forestage.units import format_size


def restore(config: Config, run: Run, folder: PodFolder, pod: int) -> Ledger:
    attempt = run.attempt(config.attempt)

    def make_start() -> Start:
        return starting_point(run, config.attempt, config.replicas, config.restore_from)

    # Staggered, so that hundreds of replicas do not all work out the record that only one gets to write.
    if config.replicas.index(config.replica) >= 8 and not run.client.stat(attempt.start_record):
        time.sleep(min(config.replicas.index(config.replica) / 100, 2))
    start = attempt.start(make_start)
    assert start
    if pod == 1:
        return _download(config, run, folder.output, start.trees, pod)

    # This pod replaces one that the operator lost, and the other replicas may be syncing meanwhile.
    hold = run.claims.restoring(config.attempt, config.replica)
    run.client.write(hold, NOTE.dump({}))

    def download_latest() -> Ledger:
        folder.clear_output()
        return _download(config, run, folder.output, attempt.last_syncs(), pod)

    ledger = despite_pruning(download_latest)
    run.client.delete(hold)
    return ledger


def _download(config: Config, run: Run, output: Path, trees: dict[str, Tree], pod: int) -> Ledger:
    merged = merge(trees, config.replicas)
    own = trees.get(config.replica, Tree())
    files = dict(merged.tree.files)
    shares: dict[str, StoredFile] = {}
    for path, place in merged.places.get(config.replica, {}).items():
        # A file that lost its path to another replica's lasts until this trainer changes that path.
        shares[path if path in files else place] = own.files[path]
        if path in files and is_log(path):
            files[path] = own.files[path]

    folders = {
        *merged.tree.folders,
        *(parent for path in (*files, *merged.tree.folders) for parent in parents(path)),
    }
    user = own.user or merged.tree.user
    for name in sorted(folders):
        (output / name).mkdir()
        _hand_over(output / name, 0o777, user)
    if files:
        size = sum(file.size for file in files.values())
        with Progress("restore") as progress:
            progress.expect(len(files), size)
            wanted = [(*file.locate(run.uri), output / path) for path, file in files.items()]
            bulk.download_files(wanted, on_progress=progress.advance)
        log.info(f"Restored {len(files):,} file(s), {format_size(size)}.")

    ledger = Ledger(pod, user=user)
    ledger.folders = sorted(set(own.folders).intersection(merged.tree.folders))
    ledger.others_folders = sorted(set(merged.tree.folders).difference(own.folders))
    for path, file in files.items():
        # Trainers pick their latest checkpoint by its time.
        os.utime(output / path, ns=(file.mtime_ns, file.mtime_ns))
        _hand_over(output / path, file.mode & 0o111 | 0o666, user)
        signature = signature_of(output / path)
        assert signature
        ledger.synced[path] = Entry(signature, file.crc32c, shares.get(path))
    return ledger


def _hand_over(path: Path, mode: int, user: tuple[int, int] | None) -> None:
    """Any user may write it, and the one who wrote it before owns it: `cp -p` and `shutil.copy` need that."""
    if os.geteuid() != 0:
        path.chmod(mode & 0o755)
        return
    path.chmod(mode)
    if user:
        try:
            os.chown(path, *user)
        except OSError as error:
            log.debug(f"{path} stays root's: {error}")
