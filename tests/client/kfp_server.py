"""A stand-in for the Kubeflow Pipelines API server: its v2beta1 REST calls, answered with its own models.

It stores pipelines and runs, and executes nothing.
"""

import email
import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import kfp_server_api as models
import yaml


class Refused(Exception):
    pass


def _wanted_name(query):
    predicates = json.loads(query.get("filter", '{"predicates": []}'))["predicates"]
    return next((p["stringValue"] for p in predicates if p["key"] == "display_name"), None)


def _newest_first(items, query):
    return items[::-1] if query.get("sort_by") == "created_at desc" else items


class KfpServer(ThreadingHTTPServer):
    def __init__(self, token="secret-token"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = token
        self.pipelines, self.versions, self.experiments, self.runs = [], [], [], []
        self.next_answers = []
        """What the next reads of a run find: a state, or an HTTP status to fail with."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, method, path, query, body):
        match method, re.split("[/:]", path.removeprefix("/apis/v2beta1/")):
            case "GET", ["healthz"]:
                return models.V2beta1GetHealthzResponse(multi_user=False)
            case "GET", ["pipelines"]:
                return models.V2beta1ListPipelinesResponse(pipelines=self._named(self.pipelines, query))
            case "POST", ["pipelines", "upload"]:
                pipeline = models.V2beta1Pipeline(
                    pipeline_id=str(uuid.uuid4()),
                    display_name=query["name"],
                    namespace=query.get("namespace"),
                )
                self.pipelines.append(pipeline)
                self._add_version(pipeline.pipeline_id, query, body)
                return pipeline
            case "POST", ["pipelines", "upload_version"]:
                return self._add_version(query["pipelineid"], query, body)
            case "GET", ["pipelines", pipeline_id, "versions"]:
                versions = _newest_first([v for v in self.versions if v.pipeline_id == pipeline_id], query)
                return models.V2beta1ListPipelineVersionsResponse(
                    pipeline_versions=versions[: int(query["page_size"])]
                )
            case "GET", ["experiments"]:
                return models.V2beta1ListExperimentsResponse(experiments=self._named(self.experiments, query))
            case "POST", ["experiments"]:
                self.experiments.append(
                    models.V2beta1Experiment(experiment_id=str(uuid.uuid4()), **json.loads(body))
                )
                return self.experiments[-1]
            case "POST", ["runs"]:
                return self._add_run(json.loads(body, parse_int=float))
            case "GET", ["runs"]:
                runs = _newest_first(
                    [r for r in self.runs if r.experiment_id == query["experiment_id"]], query
                )
                start = int(query.get("page_token") or 0)
                more = str(start + 2) if start + 2 < len(runs) else None
                return models.V2beta1ListRunsResponse(runs=runs[start : start + 2], next_page_token=more)
            case "GET", ["runs", run_id]:
                run = self._run(run_id)
                if self.next_answers:
                    if isinstance(found := self.next_answers.pop(0), int):
                        raise Refused(found, "try later")
                    run.state = found
                    run.state_history = [*(run.state_history or []), models.V2beta1RuntimeStatus(state=found)]
                return run
            case "POST", ["runs", run_id, "terminate"]:
                run = self._run(run_id)
                if run.state not in ("PENDING", "RUNNING"):
                    raise Refused(400, f"Failed to terminate a run {run_id}. Row not found")
                # As in the real server, which never gives CANCELED.
                run.state, self.next_answers = "CANCELING", ["CANCELING", "FAILED"]
                return {}
        raise Refused(404, f"no {method} {path}")

    def _named(self, items, query):
        wanted = (_wanted_name(query), query.get("namespace"))
        return [item for item in items if (item.display_name, item.namespace) == wanted] or None

    def _add_version(self, pipeline_id, query, upload):
        if any((v.pipeline_id, v.display_name) == (pipeline_id, query["name"]) for v in self.versions):
            raise Refused(409, "the name already exists")
        version = models.V2beta1PipelineVersion(
            pipeline_id=pipeline_id,
            pipeline_version_id=str(uuid.uuid4()),
            display_name=query["name"],
            description=query.get("description"),
            pipeline_spec=next(yaml.load_all(upload, yaml.CSafeLoader)),
        )
        self.versions.append(version)
        return version

    def _add_run(self, asked):
        wanted = asked["pipeline_version_reference"]["pipeline_version_id"]
        spec = next(v.pipeline_spec for v in self.versions if v.pipeline_version_id == wanted)
        declared, given = (
            spec["root"]["inputDefinitions"]["parameters"],
            asked["runtime_config"]["parameters"],
        )
        types = {"STRING": str, "NUMBER_INTEGER": float, "LIST": list, "STRUCT": dict}
        for name in given.keys() | {name for name, p in declared.items() if not p.get("isOptional")}:
            if name not in declared or not isinstance(
                given.get(name), types[declared[name]["parameterType"]]
            ):
                raise Refused(400, f"invalid input parameter {name}")
        self.runs.append(models.V2beta1Run(run_id=str(uuid.uuid4()), state="PENDING", **asked))
        return self.runs[-1]

    def _run(self, run_id):
        for run in self.runs:
            if run.run_id == run_id:
                return run
        raise Refused(404, f"run {run_id} not found")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_content_type() == "multipart/form-data":
            form = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            body = form.get_payload(0).get_payload(decode=True)
        try:
            if (
                self.headers.get("Authorization") != f"Bearer {self.server.token}"
                and "healthz" not in url.path
            ):
                raise Refused(401, "unauthenticated")
            status, answer = 200, self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), body)
        except Refused as refusal:
            status, answer = refusal.args[0], {"message": refusal.args[1]}
        payload = json.dumps(models.ApiClient().sanitize_for_serialization(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
