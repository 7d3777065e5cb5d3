"""A sweep's steps: list the trials, run one, and pick the best."""

import itertools
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError, unknown_name
from forestage.jobs.record import JobRecord, jobs_of_pipeline_run, save_best_trial
from forestage.jobs.supervisor import JobFailed, publish
from forestage.progress import log
from forestage.results.run import Run
from forestage.steps.runtime import running_step
from forestage.steps.stage_out import Artifact, fill_model, read_metrics
from forestage.steps.train import job_request, run_request
from forestage.storage.uri import Uri
from forestage.templates.paramfile import read_value
from forestage.units import parse_size

MAX_TRIALS = 1000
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


def run_trial(inputs: dict[str, Any]) -> None:
    with running_step():
        trial = json.loads(inputs.pop("trial"))
        flags = [f"--{name.lstrip('-')}={value}" for name, value in trial["values"].items()]
        inputs["command"] = [*inputs["command"], *flags]
        inputs["name"] = f"{inputs['name'] or 'trial'}-{trial['number']}"
        request = replace(job_request(inputs.pop("kind"), inputs), trial=trial)
        log.info(f"Trial {trial['number']}: {' '.join(flags)}")
        try:
            publish(run_request(request))
        except JobFailed as error:
            log.warning(f"{error}\nThe other trials go on.")


@dataclass(frozen=True)
class _Trial:
    number: int
    values: dict[str, str]
    run: Run
    score: float | None
    problem: str


def _read_trial(run: Run, metric: str) -> _Trial | None:
    record = JobRecord.load(run)
    if record is None or record.trial is None:
        return None
    score, problem = None, f"failed: {record.cause or 'it did not finish'}"
    if run.result():
        score = read_metrics(run.uri).get(metric)
        problem = "" if score is not None else f"its metrics.json has no finite number named {metric}"
    return _Trial(record.trial["number"], record.trial["values"], run, score, problem)


def _cell(text: object) -> str:
    return "".join(f"\\{char}" if char in "\\`*_[]<>|!" else char for char in " ".join(str(text).split()))


def _table(trials: list[_Trial], metric: str) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial.values))
    rows = [["trial", *names, metric, "results"]]
    for trial in trials:
        values = (trial.values.get(name, "") for name in names)
        rows.append([str(trial.number), *values, trial.problem or f"{trial.score:.6g}", str(trial.run.uri)])
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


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
        read = (_read_trial(Run(job), metric) for job in jobs_of_pipeline_run(folder, run_id))
        sign = -1 if goal == "max" else 1
        trials = sorted(filter(None, read), key=lambda t: (t.score is None, sign * (t.score or 0), t.number))
        text = _table(trials, metric)
        log.info(text)
        Path(table.path).write_text(text, "utf-8")
        if not trials or trials[0].score is None:
            raise ForestageError(f"No trial gave a `{metric}`. The table above says why for each.")
        best = trials[0]
        result = best.run.result()
        assert result
        save_best_trial(folder, run_id, best.run.uri, text)
        fill_model(model, best.run.uri, result, parse_size(max_artifact_size))
        model.metadata["hyperparameters"] = best.values
        log.info(f"Trial {best.number} is the best, with {metric} {best.score:.6g}.")
        return (str(best.run.uri),)
