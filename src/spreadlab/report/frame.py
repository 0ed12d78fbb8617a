"""A folder's runs as a pandas DataFrame."""

from pathlib import Path

import pandas as pd

from spreadlab.report.records import Record, read_results

LEADING = ["run", "experiment", "scale", "seed"]


def read_records(folder: str | Path) -> pd.DataFrame:
    """Read the finished runs in a folder into a DataFrame, one row a run.

    Arguments:
        folder: Run directories, as in `runs/`, or kept records, as in `results/`.

    Returns:
        A frame with these columns, which hold NaN where a run has no such value:

        - `run`, `experiment`, `scale` and `seed`;
        - each metric, such as `fid`, and `training_minutes`. A metric that shares its name with a
          setting is called `metrics.NAME`;
        - each config group, such as `spread`, with the name of the chosen file. A kept record
          names only the groups that its command changed;
        - each setting, such as `spread.sigma`. A list becomes a tuple, which can be grouped by;
        - `dataset` and `protocol`, which say what the run was scored on, and how;
        - `path`, of the record.

    Example:
        >>> runs = read_records("results").query("experiment == 'sbn_alpha_vimco'")
        >>> keys = ["scale", "dataset", "protocol", "model.latents", "model.groups", "model.alpha"]
        >>> list(runs.groupby(keys)["log_likelihood"].agg(["mean", "sem", "count"]))
        ['mean', 'sem', 'count']
    """
    records = read_results(Path(folder).expanduser())
    if not records:
        return pd.DataFrame(columns=LEADING)
    settings = pd.DataFrame(map(_settings_of, records))
    metrics = pd.DataFrame(r.metrics | {"training_minutes": r.training_minutes} for r in records)
    metrics = metrics.rename(columns=lambda name: f"metrics.{name}" if name in settings else name)
    others = settings[sorted(settings.columns.difference(LEADING))]
    origins = pd.DataFrame(map(_origin_of, records))
    return pd.concat([settings[LEADING], metrics, others, origins], axis=1)


def _settings_of(run: Record) -> dict[str, object]:
    leading = dict(zip(LEADING, (run.name, run.experiment, run.scale, run.seed), strict=True))
    settings = run.choices | run.overrides | run.settings | leading
    return {key: _hashable(value) for key, value in settings.items()}


def _origin_of(run: Record) -> dict[str, str]:
    protocol = " ".join(f"{kind}: {text}." for kind, text in run.protocols.items())
    return {"dataset": run.data, "protocol": protocol, "path": str(run.path)}


def _hashable(value: object) -> object:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
