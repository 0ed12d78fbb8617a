import pytest

from spreadlab.errors import InputError
from spreadlab.runs.job import plan_job
from spreadlab.runs.record import RECORD
from spreadlab.runs.train import train


@pytest.mark.parametrize("experiment", ["celeba_best", "image_folder"])
def test_a_run_with_the_former_map_and_sampler_ends_as_it_began(tiny, experiment):
    command = (experiment, "run_dir=old", "map.sharpening=3")
    old = train(tiny(*command, "map=detail", "sampler=mixture"))
    (old.folder / RECORD).unlink()
    again = train(tiny(*command)).record
    assert again["settings"] == old.record["settings"]
    assert again["metrics"] == old.record["metrics"]
    with pytest.raises(InputError, match=r"map\.contrast was \[2, 2\] and is now \[1, 1\]"):
        train(tiny(*command, "map.contrast=[1,1]"))


def test_a_new_run_takes_the_current_map_and_sampler(tiny):
    cfg = plan_job(tiny("celeba_best")).cfg
    assert (cfg.map.contrast, cfg.sampler.components) == ([5, 5], 150)
