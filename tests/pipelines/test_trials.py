import pytest

from forestage.errors import ForestageError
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
