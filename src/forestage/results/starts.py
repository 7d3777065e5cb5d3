"""How far each pod of a detached job has come in starting. Only its agents and `apply` read this."""

from forestage.formats import Format
from forestage.results.run import Run

_START = Format("pod-start", 1)


class Starts:
    """Objects named `<replica>.<state>`. An agent writes its own again and again, as a sign of life."""

    def __init__(self, run: Run, attempt: int) -> None:
        self._client = run.client
        self._folder = run.records / f"starts/{attempt}"

    def tell(self, replica: str, state: str, cause: str = "") -> None:
        self._client.write(self._folder / f"{replica}.{state}", _START.dump({"cause": cause}))
        if state == "failed":
            # A pod that is placed only now must not take this one for started.
            self._client.delete(self._folder / f"{replica}.running")

    def generations(self) -> dict[tuple[str, str], int]:
        """By replica and state: fetching, ready, running or failed."""
        return {
            info.name.removeprefix(self._folder.prefix).partition(".")[::2]: info.generation
            for info in self._client.list(self._folder)
        }

    def cause(self, replica: str) -> str:
        uri = self._folder / f"{replica}.failed"
        return str(_START.load(self._client.read(uri), uri)["cause"])

    def why_it_failed(self) -> str:
        return next((self.cause(replica) for replica, state in self.generations() if state == "failed"), "")
