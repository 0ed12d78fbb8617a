import re
import sys
from pathlib import Path

import pytest
import torch
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import spreadlab
from spreadlab.runs.building import build
from spreadlab.runs.config import compose, searching
from spreadlab.runs.train import plan_job, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES += sorted(ROOT.glob("docs/*.md"))


def run_example(page, index=0):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[index]
    names = {}
    exec(example, names)
    return names


def test_the_example_of_a_training_loop():
    """Untrained networks draw images with a mean of ½."""
    names = run_example("api.md", 0)
    assert names["networks"].sample(100).mean().item() == pytest.approx(0.25, abs=0.03)


def test_the_example_of_a_table_has_its_columns_spread_and_correlation():
    names = run_example("api.md", 1)
    found, expected = names["rows"].T.cov(), names["table"].T.cov()
    torch.testing.assert_close(found, expected, atol=0.15, rtol=0)


def test_the_example_of_ones_own_trainer():
    assert run_example("lightning.md")["samples"].mean().item() == pytest.approx(0.25, abs=0.03)


def test_the_examples_of_ones_own_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page = (ROOT / "docs" / "own-parts.md").read_text()
    for name, content in re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", page, re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    with searching("mine"):
        assert compose(["experiment=wide_laplace", "scale=small"]).model.width == 800
        cfg = compose(["experiment=mnist_laplace", "scale=demo", "model=shallow"])
        own = "data=discs objective=beta schedule.steps_per_epoch=3 objective.beta=0"
        run = train(compose(["experiment=mnist_laplace", "scale=demo", *own.split()]))
    assert spreadlab.load(run.folder).sample(2).shape == (2, 1, 16, 16)
    assert run.metric("train_kl") == 0
    assert build(cfg.model).sample(2).shape == (2, 1, 28, 28)


def test_the_wandb_sweeps_agent_would_give_a_valid_command():
    sweep = yaml.safe_load((ROOT / "examples" / "wandb_sweep.yaml").read_text())
    values = {name: {"value": span["min"]} for name, span in sweep["parameters"].items()}
    trial = create_sweep_command_args({"args": values})["args_no_hyphens"]
    cfg = plan_job(compose([*sweep["command"][2:-1], *trial])).cfg
    assert (cfg.spread.sigma, cfg.schedule.learning_rate) == (0.05, 1e-4)


def test_the_example_of_an_implicit_model_finds_the_circle():
    names = run_example("library.md")
    assert [*names["centre"].tolist(), names["radius"].item()] == pytest.approx([3, -1, 2], abs=0.1)


def test_the_example_of_spread_ica():
    names = run_example("spread-ica.md")
    assert names["restored"] == pytest.approx(names["observations"])


def test_the_example_of_alpha_vimco_finds_both_centres():
    assert run_example("alpha-vimco.md")["centres"].tolist() == pytest.approx([-2, 3], abs=0.3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_each_public_package_has_a_page_in_the_reference():
    package = ROOT / "src" / "spreadlab"
    files = package.glob("*/__init__.py")
    public = {f"spreadlab.{file.parent.name}" for file in files if "__all__" in file.read_text()}
    assert public - {page.stem for page in ROOT.glob("docs/reference/*.rst")} == set()


def test_the_example_of_taking_a_model_away():
    run = spreadlab.load(ROOT / "tests/runs/d37e33f/delta_vae/finished")
    names = {"run": run}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/runs.md").read_text(), re.S)[1], names)
    noise = names["noise"][:3]
    exported = torch.export.load("generator.pt2").module()
    torch.testing.assert_close(exported(noise), spreadlab.load("my_model").generator()(noise))
