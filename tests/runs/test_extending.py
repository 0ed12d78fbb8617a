import json

import pytest

from spreadlab.errors import InputError
from spreadlab.runs.config import compose
from spreadlab.runs.train import train


@pytest.mark.parametrize("experiment", ["mnist_learned_covariance", "mnist_best", "sbn_vimco"])
def test_more_epochs_end_as_an_unbroken_run(tiny, experiment, assert_same_run, before_step):
    unbroken = train(tiny(experiment, "schedule.epochs=5"))
    short = train(tiny(experiment, "schedule.epochs=3", "run_dir=mine"))
    before_step[0] = before_step[8] = lambda _: pytest.fail("It started again.")
    extended = train(tiny(experiment, "schedule.epochs=5", "run_dir=mine"))
    assert_same_run(extended, unbroken)
    assert extended.record["settings"] == unbroken.record["settings"]
    assert json.loads((short.folder / "result-at-3.json").read_text()) == short.record


def test_more_iterations_extend_em(assert_same_run):
    def run(*overrides):
        return train(compose(["experiment=ica_spread_em", "data.points=99", *overrides]))

    run("iterations=3", "run_dir=mine")
    assert_same_run(run("iterations=7", "run_dir=mine"), run("iterations=7"))


def test_fewer_epochs_or_a_schedule_that_follows_the_length_are_refused(tiny):
    settings = "sbn_vimco", "run_dir=mine", "schedule.decay_after=${schedule.epochs}"
    first = train(tiny(*settings))
    with pytest.raises(InputError, match=r"schedule\.decay_after was 4 and is now 6"):
        train(tiny(*settings, "schedule.epochs=6"))
    with pytest.raises(InputError, match=r"schedule\.epochs was 4 and is now 2"):
        train(tiny(*settings, "schedule.epochs=2", "schedule.decay_after=4"))
    assert train(tiny(*settings)) == first
