import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_example(page):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    names = {}
    exec(example, names)
    return names


def test_the_example_of_a_training_loop():
    names = run_example("api.md")
    assert names["networks"].sample(10).mean().item() == pytest.approx(0.5, abs=0.05)


def test_the_example_of_an_implicit_model_finds_the_circle():
    names = run_example("library.md")
    assert [*names["centre"].tolist(), names["radius"].item()] == pytest.approx([3, -1, 2], abs=0.1)


def test_the_example_of_spread_ica():
    names = run_example("ica.md")
    assert names["restored"] == pytest.approx(names["observations"])


def test_the_example_of_alpha_vimco_finds_both_centres():
    assert run_example("alpha-vimco.md")["centres"].tolist() == pytest.approx([-2, 3], abs=0.3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
