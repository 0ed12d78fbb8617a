import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STORED = str(ROOT / "tests/runs/d37e33f/delta_vae/finished")
RUN = "from spreadlab.commands.train import main; sys.argv[1:] = ["
NO_FACES = ["data.root=nowhere", "data.download=false", f"fid.weights={__file__}"]
SLOW = "pytorch_lightning torchvision torch._dynamo matplotlib scipy sklearn pillow_heif wandb"


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    source = ROOT / "src"
    found = {".".join(p.parent.relative_to(source).parts) for p in source.rglob("__init__.py")}
    assert set(listed) == found | {"spreadlab.conf", "hydra_plugins"}


@pytest.mark.processes
@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        ("from spreadlab import SpreadICA", "torch"),
        (
            "import spreadlab.delta_vae; spreadlab.spread, spreadlab.frechet_distance, "
            "spreadlab.alpha_bound",
            "hydra omegaconf pytorch_lightning wandb",
        ),
        (f"run = spreadlab.load({STORED!r}); run.encode(run.sample(1))", SLOW),
        (f"from spreadlab.commands.sample import main; main([{STORED!r}])", SLOW),
        (f"{RUN}'experiment=mnist_laplace', 'spread.sigma=-1']; main()", SLOW),
        (f"{RUN}'experiment=sbn_vimco', 'likelihood.samples=0']; main()", SLOW),
        (f"{RUN}'experiment=image_folder', 'data.path=nowhere']; main()", SLOW),
        (f"{RUN}'experiment=ica_file', 'data.path=nowhere.csv']; main()", f"{SLOW} sklearn"),
        (f"{RUN}'experiment=ica_file', 'model.sigma=0']; main()", "matplotlib pytorch_lightning"),
        (f"{RUN}'experiment=celeba_vae', *{NO_FACES!r}]; main()", SLOW),
    ],
)
def test_slow_libraries_are_imported_only_where_they_are_needed(program, unwanted):
    report = "atexit.register(lambda: print(*sys.modules))"
    command = [sys.executable, "-c", f"import atexit, sys, spreadlab; {report}; {program}"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert "Traceback" not in finished.stderr
    assert {"spreadlab", *unwanted.split()} & {*finished.stdout.split()} == {"spreadlab"}
