"""A sweep's steps: list the trials, run one, and pick the best."""

import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.formats import Format
from forestage.jobs.record import JobRecord, jobs_of_pipeline_run, save_best_trial
from forestage.jobs.supervisor import JobFailed, publish
from forestage.progress import log
from forestage.results.run import Run
from forestage.steps.runtime import running_step
from forestage.steps.stage_out import Artifact, fill_model, read_metrics
from forestage.steps.train import job_request, run_request
from forestage.storage.client import Client
from forestage.storage.errors import Unavailable
from forestage.storage.uri import Uri
from forestage.templates.names import job_name
from forestage.templates.paramfile import read_value
from forestage.units import parse_size
from forestage.usage.text import escape_markdown

MAX_TRIALS = 1000
_TRIAL_ERROR = Format("trial-error", 1)
_READERS = 16
_GOALS = ("max", "min")
_SHAPES = (
    "Write a grid, `{lr: [0.1, 0.01], epochs: [5, 10]}`, or a list, `[{lr: 0.1}, {lr: 0.01, epochs: 5}]`."
)


def expand_trials(text: str) -> list[dict[str, str]]:
    """Values stay as they were typed: `1e-3` reaches the trainer as `1e-3`."""
    described = read_value(text, "trials")
    if isinstance(described, dict) and described:
        axes = {name: values if isinstance(values, list) else [values] for name, values in described.items()}
        count = math.prod(map(len, axes.values()))
        trials = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    elif isinstance(described, list) and all(isinstance(trial, dict) for trial in described):
        count, trials = len(described), (trial for trial in described)
    else:
        raise ForestageError(f"`trials` is neither a grid nor a list of trials. {_SHAPES}")
    if not 0 < count <= MAX_TRIALS:
        raise ForestageError(f"`trials` gives {count:,} trials; a sweep takes 1 to {MAX_TRIALS:,}. {_SHAPES}")
    return [{name: _as_argument(name, value) for name, value in trial.items()} for trial in trials]


def _as_argument(name: str, value: object) -> str:
    if value is None or isinstance(value, list | dict):
        raise ForestageError(
            f"The hyperparameter `{name}` needs a number or a text, not {json.dumps(value)}."
        )
    return str(value) if isinstance(value, str) else json.dumps(value)


def check_goal(goal: str) -> None:
    if goal not in _GOALS:
        raise ForestageError(unknown_name("goal", goal, _GOALS))


def list_trials(trials: str, goal: str) -> list[str]:
    with running_step():
        check_goal(goal)
        expanded = expand_trials(trials)
        log.info(f"The sweep has {len(expanded)} trial(s).")
        # As text, since KFP would turn the numbers in a dict into floats.
        return [json.dumps({"number": number, "values": values}) for number, values in enumerate(expanded, 1)]


def _errors_folder(results: Uri, run_id: str) -> Uri:
    return results / ".forestage/sweeps" / job_name("run", run_id)


def run_trial(inputs: dict[str, Any]) -> None:
    """KFP skips whatever follows a loop in which a step failed, so a trial's failure is only recorded."""
    with running_step():
        trial = json.loads(inputs.pop("trial"))
        flags = [f"--{name.lstrip('-')}={value}" for name, value in trial["values"].items()]
        inputs["command"] = [*inputs["command"], *flags]
        inputs["name"] = f"{inputs['name'] or 'trial'}-{trial['number']}"
        request = replace(job_request(inputs.pop("kind"), inputs), trial=trial)
        log.info(f"Trial {trial['number']}: {' '.join(flags)}")
        try:
            publish(run_request(request))
        except Unavailable:
            # The step's retry can still publish what was trained.
            raise
        except (ForestageError, OSError) as error:
            log.warning(f"{error}\nThe other trials go on.")
            if not isinstance(error, JobFailed):
                where = _errors_folder(Uri.parse(inputs["results"]), request.run_id) / str(trial["number"])
                Client().write(where, _TRIAL_ERROR.dump({**trial, "error": str(error).partition("\n")[0]}))


@dataclass(frozen=True)
class _Trial:
    number: int
    values: dict[str, str]
    job: Uri | None = None
    score: float | None = None
    problem: str = ""


def _read_trial(job: Uri, metric: str) -> _Trial | None:
    run = Run(job)
    record = JobRecord.load(run)
    if record is None or record.trial is None:
        return None
    trial = _Trial(record.trial["number"], record.trial["values"], job)
    if not run.is_complete():
        return replace(trial, problem=f"failed: {record.cause or 'it did not finish'}")
    metrics = read_metrics(job)
    if metric in metrics:
        return replace(trial, score=metrics[metric])
    others = f", only {', '.join(list(metrics)[:5])}" if metrics else ""
    return replace(trial, problem=f"its metrics.json has no finite number named {metric}{others}")


def _read_trials(results: Uri, run_id: str, metric: str) -> list[_Trial]:
    with ThreadPoolExecutor(_READERS) as pool:
        read = pool.map(partial(_read_trial, metric=metric), jobs_of_pipeline_run(results, run_id))
        trials = {trial.number: trial for trial in read if trial}
    client = Client()
    for info in client.list(_errors_folder(results, run_id)):
        where = Uri(results.bucket, info.name)
        note = _TRIAL_ERROR.load(client.read(where), where)
        trial = trials.get(note["number"], _Trial(note["number"], note["values"]))
        if trial.score is None:
            trials[trial.number] = replace(trial, problem=f"failed: {note['error']}")
    return list(trials.values())


def _rows(trials: list[_Trial], metric: str) -> list[list[str]]:
    names = list(dict.fromkeys(name for trial in trials for name in trial.values))
    rows = [["trial", *names, metric, "results", "note"]]
    for trial in trials:
        values = (trial.values.get(name, "") for name in names)
        score = "" if trial.score is None else f"{trial.score:.6g}"
        rows.append([str(trial.number), *values, score, str(trial.job or ""), trial.problem])
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def _as_markdown(rows: list[list[str]]) -> str:
    header, *others = (f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *others])


def _as_text(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def pick_best(
    results: str,
    run_id: str,
    metric: str,
    goal: str,
    max_artifact_size: str,
    table: Artifact,
    model: Artifact,
) -> tuple[str]:
    with running_step():
        folder = Uri.parse(results)
        sign = -1 if goal == "max" else 1
        trials = _read_trials(folder, run_id, metric)
        trials.sort(key=lambda trial: (trial.score is None, sign * (trial.score or 0), trial.number))
        rows = _rows(trials, metric)
        log.info(_as_text(rows))
        Path(table.path).write_text(_as_markdown(rows), "utf-8")
        if not trials or trials[0].score is None:
            raise ForestageError(f"No trial gave a `{metric}`. The table above says why for each.")
        best = trials[0]
        assert best.job
        result = Run(best.job).result()
        assert result
        save_best_trial(folder, run_id, best.job, _as_markdown(rows))
        fill_model(model, best.job, result, parse_size(max_artifact_size))
        model.metadata["hyperparameters"] = best.values
        log.info(f"Trial {best.number} is the best, with {metric} {best.score:.6g}.")
        return (str(best.job),)
