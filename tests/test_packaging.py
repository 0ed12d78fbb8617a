import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    source = ROOT / "src"
    found = {".".join(p.parent.relative_to(source).parts) for p in source.rglob("__init__.py")}
    assert set(listed) == found | {"spreadlab.conf", "hydra_plugins"}


def test_the_mathematics_imports_no_framework():
    program = (
        "import sys, spreadlab, spreadlab.delta_vae;"
        "spreadlab.spread, spreadlab.frechet_distance, spreadlab.SpreadICA, spreadlab.alpha_bound;"
        "print(*{'hydra', 'omegaconf', 'pytorch_lightning', 'wandb'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
