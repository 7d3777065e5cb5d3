"""The first process of a step's pod: fetches input artifacts, runs the component, stores what it made.

It is passed to `python -c`, so it uses only the standard library.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

OUTPUT_MARK = "executor output: "
_FOLDERS = {"gs": "/gcs", "minio": "/minio", "s3": "/s3"}


def local_path(uri):
    """None for a scheme that the backend passes along without moving any files."""
    scheme, _, rest = uri.partition("://")
    return Path(_FOLDERS[scheme], rest) if scheme in _FOLDERS else None


def _call(path, data=None, **query):
    url = f"{os.environ['STORAGE_EMULATOR_HOST']}{path}?{urlencode(query)}"
    with urlopen(Request(url, data, {"Content-Type": "application/octet-stream"})) as reply:
        return reply.read()


def _download(uri):
    bucket, _, prefix = uri.partition("://")[2].rstrip("/").partition("/")
    page = {"nextPageToken": ""}
    while "nextPageToken" in page:
        page = json.loads(_call(f"/storage/v1/b/{bucket}/o", prefix=prefix, pageToken=page["nextPageToken"]))
        for name in (item["name"] for item in page.get("items", [])):
            if f"{name}/".startswith(f"{prefix}/") and not name.endswith("/"):
                path = local_path(uri) / name[len(prefix) :].lstrip("/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_call(f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}", alt="media"))


def _upload(artifact, root):
    top = Path(artifact["customPath"]) if artifact.get("customPath") else local_path(artifact["uri"])
    if top is None:
        return
    if not artifact["uri"].startswith(root):
        sys.exit(f"output artifact {artifact['uri']} is outside the pipeline root {root}")
    bucket, _, prefix = artifact["uri"].partition("://")[2].partition("/")
    for path in filter(Path.is_file, [top, *top.rglob("*")]):
        name = prefix + str(path)[len(str(top)) :]
        _call(f"/upload/storage/v1/b/{bucket}/o", path.read_bytes(), uploadType="media", name=name)


def main(root, executor_input, *command):
    given = json.loads(executor_input)
    outputs = given["outputs"]
    for artifacts in given["inputs"]["artifacts"].values():
        for artifact in artifacts["artifacts"]:
            if local_path(artifact["uri"]):
                _download(artifact["uri"])
    report = Path(outputs["outputFile"])
    files = {name: Path(parameter["outputFile"]) for name, parameter in outputs["parameters"].items()}
    for path in [report, *files.values()]:
        path.parent.mkdir(parents=True, exist_ok=True)

    if code := subprocess.call([word.replace("{{$}}", executor_input) for word in command]):
        sys.exit(code if code > 0 else 128 - code)

    made = json.loads(report.read_text()) if report.exists() else {}
    values = made.get("parameterValues", {})
    texts = {name: path.read_text() for name, path in files.items() if name not in values}
    artifacts = {name: wanted["artifacts"][0] for name, wanted in outputs["artifacts"].items()}
    for name, artifact in artifacts.items():
        for change in made.get("artifacts", {}).get(name, {}).get("artifacts", [])[:1]:
            artifact.update(
                {key: change[key] for key in ("uri", "metadata", "customPath") if change.get(key)}
            )
        _upload(artifact, root)
    print("\n" + OUTPUT_MARK + json.dumps({"values": values, "texts": texts, "artifacts": artifacts}))


if __name__ == "__main__":
    main(*sys.argv[1:])
