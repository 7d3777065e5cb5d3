"""Where an attempt's records lie in the bucket, and what they add up to.

GCS takes one write a second to a name, so no record is ever overwritten: each is a new object, whose name
says enough for one listing to show the state of every replica.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from forestage.errors import ForestageError
from forestage.formats import Format
from forestage.results.trees import Tree
from forestage.storage import bulk
from forestage.storage.client import Client
from forestage.storage.errors import Conflict, NotFound
from forestage.storage.uri import Uri

SYNC = Format("sync", 1)
START = Format("start", 1)
NOTE = Format("note", 1)
"""A record whose name says nearly all: a claim, a request, a heartbeat or an error."""

T = TypeVar("T")


class Mark(NamedTuple):
    """The name of a sync or of a status."""

    replica: str
    pod: int
    """1, and counting up for each pod that takes the replica's place within the attempt."""
    sequence: int
    state: str
    """`sync`; or as a status `running`, `sending`, `failing`, `done` (the receipt) or `vacant`."""
    bytes_sent: int = 0

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def parse(cls, name: str) -> "Mark | None":
        try:
            replica, pod, sequence, state, bytes_sent = name.rsplit(".", 4)
            return cls(replica, int(pod), int(sequence), state, int(bytes_sent))
        except ValueError:
            return None


@dataclass(frozen=True)
class Standing:
    """How far a replica's flush is."""

    latest: Mark | None = None
    receipt: Mark | None = None
    vacant: bool = False
    """A later pod took the replica's place, and has nothing of its own."""


def standing_of(marks: Iterable[Mark]) -> Standing:
    """The standing of the latest pod that did any work: an idle replacement speaks for nobody."""
    ordered = sorted(marks, reverse=True)
    latest_of_pod = {mark.pod: mark for mark in reversed(ordered)}
    vacant = {pod for pod, mark in latest_of_pod.items() if mark.state == "vacant"}
    latest = next((mark for mark in ordered if mark.pod not in vacant), None)
    receipts = (mark for mark in ordered if latest and mark.pod == latest.pod and mark.state == "done")
    return Standing(
        latest, next(receipts, None), vacant=any(not latest or pod > latest.pod for pod in vacant)
    )


@dataclass(frozen=True)
class Start:
    """What an attempt began with."""

    replicas: list[str]
    trees: dict[str, Tree]

    def dump(self) -> bytes:
        trees = {replica: tree.to_json() for replica, tree in self.trees.items()}
        return START.dump({"replicas": self.replicas, "trees": trees})


def names_in(client: Client, folder: Uri) -> list[str]:
    return [info.name.removeprefix(folder.prefix) for info in client.list(folder)]


def create_once(client: Client, uri: Uri, make: Callable[[], bytes]) -> bytes:
    """The content of `uri`, which only the first of several racing writers gets to make."""
    try:
        return client.read(uri)
    except NotFound:
        data = make()
    try:
        client.write(uri, data, if_generation=0, content_type="application/json")
    except Conflict:
        return client.read(uri)
    return data


def despite_pruning(read: Callable[[], T]) -> T:
    """Starts over if a running agent prunes what `read` has only just listed."""
    for _ in range(5):
        try:
            return read()
        except NotFound:
            pass
    return read()


class Attempt:
    def __init__(self, client: Client, run: Uri, number: int) -> None:
        self.client, self.run, self.number = client, run, number
        folder = run / f".forestage/attempts/{number}"
        self.start_record = folder / "start.json"
        self.flush_request = folder / "flush.json"
        self.syncs = folder / "syncs"
        self.statuses = folder / "status"

    def marks(self, folder: Uri) -> list[Mark]:
        return sorted(mark for name in names_in(self.client, folder) if (mark := Mark.parse(name)))

    def standings(self, replicas: Sequence[str]) -> dict[str, Standing]:
        marks: dict[str, list[Mark]] = {replica: [] for replica in replicas}
        for mark in self.marks(self.statuses):
            marks.get(mark.replica, []).append(mark)
        return {replica: standing_of(marks[replica]) for replica in replicas}

    def start(self, make: Callable[[], Start] | None = None) -> Start | None:
        """The attempt's start record, made by `make` if no replica has made one yet."""
        if make:
            data = create_once(self.client, self.start_record, lambda: make().dump())
        else:
            try:
                data = self.client.read(self.start_record)
            except NotFound:
                return None
        fields = START.load(data, self.start_record)
        trees = {replica: Tree.from_json(tree) for replica, tree in fields["trees"].items()}
        return Start(fields["replicas"], trees)

    def last_syncs(self, besides: Iterable[str] = ()) -> dict[str, Tree]:
        """What is safe to restore: each replica's last sync, or what it started with."""
        unwanted = set(besides)

        def read() -> dict[str, Tree]:
            marks = {mark.replica: mark for mark in self.marks(self.syncs) if mark.replica not in unwanted}
            return self._read_trees(self.syncs, marks)

        start = self.start()
        return {**(start.trees if start else {}), **despite_pruning(read)}

    def last_files(self, standings: Mapping[str, Standing]) -> dict[str, Tree]:
        """Everything: each replica's receipt, or failing that its last sync."""
        receipts = {replica: standing.receipt for replica, standing in standings.items() if standing.receipt}
        return {**self.last_syncs(besides=receipts), **self._read_trees(self.statuses, receipts)}

    def _read_trees(self, folder: Uri, marks: Mapping[str, Mark]) -> dict[str, Tree]:
        uris = [folder / str(mark) for mark in marks.values()]
        trees = {}
        for replica, uri, data in zip(marks, uris, bulk.read_many(uris), strict=True):
            if data is None:
                raise NotFound(f"{uri} was deleted while it was being read.")
            trees[replica] = Tree.from_json(SYNC.load(data, uri))
        return trees


class Claims:
    """Which pods have begun to restore. A pod claims before it reads, and an agent looks here before it
    prunes, so nothing is pruned that a later pod may depend on."""

    def __init__(self, client: Client, run: Uri) -> None:
        self._client = client
        self._folder = run / ".forestage/pods"

    def claim(self, attempt: int, replica: str, pod_uid: str) -> int:
        """This pod's number among the pods that the replica has had in the attempt."""
        ours = NOTE.dump({"pod_uid": pod_uid})
        for pod in range(1, 10_000):
            if create_once(self._client, self._folder / f"{attempt}/{replica}/{pod}", lambda: ours) == ours:
                return pod
        raise ForestageError(f"{replica} has had 10,000 pods under {self._folder}. Use a new results folder.")

    def restoring(self, attempt: int, replica: str) -> Uri:
        """While this exists, the attempt's running agents prune nothing."""
        return self._folder / f"{attempt}/{replica}/restoring"

    def attempts(self) -> list[int]:
        """The attempts that have begun, the latest first."""
        return sorted({attempt for attempt, _, _ in self._claims()}, reverse=True)

    def may_prune(self, attempt: int, replica: str, pod: int) -> bool:
        for other_attempt, other_replica, other_pod in self._claims():
            if other_attempt > attempt:
                return False
            if other_attempt == attempt and (
                not other_pod.isdecimal() or (other_replica == replica and int(other_pod) > pod)
            ):
                return False
        return True

    def _claims(self) -> list[tuple[int, str, str]]:
        parts = (name.split("/") for name in names_in(self._client, self._folder))
        return [(int(p[0]), p[1], p[2]) for p in parts if len(p) == 3 and p[0].isdecimal() and p[2]]
