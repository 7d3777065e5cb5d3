import contextlib
import json
import re
from types import SimpleNamespace

import pytest

from forestage.errors import ForestageError
from forestage.steps import sweep
from forestage.steps.sweep import expand_trials


def test_a_grid_gives_every_combination_as_typed():
    assert expand_trials("lr: [1e-3, 0.10]\nseed: [00, on]\nnet: small") == [
        {"lr": lr, "seed": seed, "net": "small"} for lr in ("1e-3", "0.10") for seed in ("00", "on")
    ]


def test_a_list_may_repeat_a_trial():
    assert expand_trials('[{"lr": 1}, {"lr": 1}, {}]') == [{"lr": "1"}, {"lr": "1"}, {}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither a grid"),
        ("[1, 2]", "neither a grid"),
        ("lr: []", "gives 0 trials"),
        ("lr: [[1]]", "`lr` needs a number or a text"),
        ("lr: [1]\nlr: [2]", "lr"),
        ("\n".join(f"p{n}: [1, 2, 3]" for n in range(40)), "takes 1 to 1,000"),
    ],
)
def test_bad_trials_are_refused(text, message):
    with pytest.raises(ForestageError, match=message):
        expand_trials(text)


def test_a_trial_that_cannot_start_is_a_row_of_the_table(gcs, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sweep, "running_step", contextlib.nullcontext)
    caplog.set_level("INFO", "forestage")
    monkeypatch.setattr(sweep.log, "handlers", [caplog.handler])
    trial = json.dumps({"number": 1, "values": {"my_rate": "a|b"}})
    job = {"results": "gs://b/out", "image": "i", "command": ["true"], "name": "", "run_id": "r"}
    sweep.run_trial({**job, "trial": trial, "kind": "pytorchjob", "dataset": "gs://b/missing"})

    table = SimpleNamespace(path=tmp_path / "table")
    with pytest.raises(ForestageError, match="No trial gave"):
        sweep.pick_best("gs://b/out", "r", "loss", "min", "1Gi", table, None)
    assert re.search(r"my\\_rate(.*\n)+\| 1 \| a\\\|b \|.*failed: .*gs://b/missing", table.path.read_text())
    assert re.search(r"trial +my_rate .*\n1 +a\|b ", caplog.text)
