"""What an attempt starts from: the attempt before it, or an earlier run."""

from collections.abc import Iterable, Mapping, Sequence

from forestage.errors import ForestageError
from forestage.progress import log
from forestage.results.records import Start
from forestage.results.run import Run
from forestage.results.trees import Tree, merge
from forestage.storage.uri import Uri


def starting_point(run: Run, attempt: int, replicas: Sequence[str], restore_from: Uri | None) -> Start:
    if earlier := run.latest_attempt(before=attempt):
        return Start([*replicas], run.attempt(earlier[0]).last_syncs())
    return Start([*replicas], _borrow(Run(restore_from), replicas) if restore_from else {})


def check_restorable(earlier: Run) -> None:
    if not earlier.is_complete() and not earlier.latest_attempt():
        raise _nothing_to_restore(earlier)


def _nothing_to_restore(earlier: Run) -> ForestageError:
    return ForestageError(
        f"restore_from: {earlier.uri} holds neither results nor a sync. Give the URI that the earlier run "
        "printed, the folder with .forestage/ in it. To read other files, pass them as an input."
    )


def _borrow(earlier: Run, replicas: Sequence[str]) -> dict[str, Tree]:
    """The earlier run's files, each given to the replica that takes its writer's place."""
    writers: Mapping[str, Iterable[str]]
    if result := earlier.result():
        source, writers, chief = result.tree, result.writers, next(iter(result.writers))
    elif latest := earlier.latest_attempt():
        log.info(
            f"{earlier.uri} is not complete, so its last syncs are restored. If that job succeeded, "
            f"`forestage publish {earlier.uri}` adds the files of its last seconds."
        )
        merged = merge(earlier.attempt(latest[0]).last_syncs(), latest[1])
        source, chief = merged.tree, latest[1][0]
        writers = {replica: places.values() for replica, places in merged.places.items()}
    else:
        raise _nothing_to_restore(earlier)
    if not source.files:
        raise _nothing_to_restore(earlier)

    trees = {replicas[0]: Tree(folders=source.folders, user=source.user)}
    for writer, paths in writers.items():
        heir = writer if writer in replicas and writer != chief else replicas[0]
        files = trees.setdefault(heir, Tree(user=source.user)).files
        for path in paths:
            file = source.files[path]
            files[path] = file._replace(name=str(file.locate(earlier.uri)[0]), attempt=0)
    return trees
