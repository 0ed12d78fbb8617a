import json
import shutil
from pathlib import Path

import pytest

KEPT = Path(__file__).parents[2] / "results"


@pytest.fixture
def committed():
    return KEPT


@pytest.fixture
def results(tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    return folder


@pytest.fixture
def add_run(results):
    """Copies a committed run into `results`, with other metrics, overrides or top-level fields."""

    def add(experiment, seed, metrics, overrides=None, **fields):
        folder = results / f"{experiment}-{len(list(results.iterdir()))}"
        shutil.copytree(KEPT / f"{experiment}-small-seed0", folder)
        record = json.loads((folder / "result.json").read_text())
        record["metrics"] |= metrics
        record |= {"seed": seed, "overrides": overrides or {}, **fields}
        (folder / "result.json").write_text(json.dumps(record))
        return folder

    return add
