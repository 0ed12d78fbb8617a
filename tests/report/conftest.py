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
    """Copies a committed run into a folder in `results`, with other metrics or other fields."""

    def add(experiment, seed, metrics, overrides=None, **fields):
        folder = results / f"{experiment}-{len(list(results.iterdir()))}"
        folder.mkdir()
        for path in KEPT.glob(f"{experiment}/{experiment}-small-seed0.*"):
            shutil.copy(path, folder / path.name.partition(".")[2])
        record = json.loads((folder / "result.json").read_text())
        record["metrics"] |= metrics
        record |= {"seed": seed, "overrides": overrides or {}, **fields}
        (folder / "result.json").write_text(json.dumps(record))
        return folder

    return add
