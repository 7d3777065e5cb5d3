"""The components of a hyperparameter sweep."""

from typing import NamedTuple

from kfp.dsl import Markdown, Model, Output

from forestage.components.base import component


@component()
def list_trials(trials: str, goal: str = "max") -> list[str]:
    """Expands a grid or a list of hyperparameters into trials.

    Args:
        trials: YAML or JSON. A grid, {lr: [0.1, 0.01], epochs: [5, 10]}, or a list, [{lr: 0.1}, {lr: 0.01}].
        goal: max or min. It is checked here, before any trial runs.
    """
    from forestage.steps.sweep import list_trials

    return list_trials(trials, goal)


@component("mpijob")
def run_trial(
    trial: str,
    results: str,
    image: str,
    command: list[str],
    run_id: str,
    kind: str = "pytorchjob",
    dataset: str = "",
    workers: int = 1,
    gpus: int = 0,
    accelerator: str = "",
    cloud: str = "gke",
    cache: str = "emptydir",
    cpu: str = "",
    memory: str = "",
    inputs: dict[str, str] = {},
    code: str = "",
    name: str = "",
    preferred_nodes: list[str] = [],
    max_restarts: int = 3,
    start_timeout: str = "30m",
    options: str = "",
    templates: dict[str, str] = {},
    task_name: str = "",
    task_id: str = "",
) -> None:
    """Trains and publishes one trial. If its job fails the step still succeeds: pick_best shows why.

    Args:
        trial: One item of list_trials' output. Its values are added to the command as --name=value.
        kind: mpijob, tfjob, pytorchjob, trainjob, or one of your own prototypes.
    """
    given = dict(locals())
    from forestage.steps.sweep import run_trial

    run_trial(given)


@component()
def pick_best(
    results: str,
    run_id: str,
    metric: str,
    table: Output[Markdown],
    model: Output[Model],
    goal: str = "max",
    max_artifact_size: str = "2Gi",
) -> NamedTuple("Outputs", [("uri", str)]):  # type: ignore[valid-type]
    """Ranks a run's trials, and gives the best one's results as a Model.

    Args:
        results: The `results` that the trials were given.
        metric: The number to rank by, in the metrics.json that the trainer writes to $FORESTAGE_OUTPUT.
        goal: max or min.
        max_artifact_size: Results up to this size are also copied into the Model artifact.
    """
    from forestage.steps.sweep import pick_best

    return pick_best(results, run_id, metric, goal, max_artifact_size, table, model)
