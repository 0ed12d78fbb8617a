"""Download and cache what experiments need, for compute nodes that have no network.

Give it the settings that the jobs will have, such as scale=small and data.root=DIR. Without
experiment=NAME,NAME,... it prepares every experiment that has data of its own.
"""

import argparse
import logging

from spreadlab.commands.errors import reporting_errors
from spreadlab.errors import SpreadlabError
from spreadlab.runs.config import as_dict, compose, options_of, searching
from spreadlab.runs.record import flatten

log = logging.getLogger(__name__)


def main() -> None:
    parser = argparse.ArgumentParser(prog="spreadlab-prepare", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument(
        "--config-dir", action="append", default=[], help="a folder of your own experiment files"
    )
    parser.add_argument(
        "--no-features",
        action="store_true",
        help="leave FID's reference features to the first job: they need no network, and take a "
        "CPU over an hour at scale=paper",
    )
    arguments = parser.parse_intermixed_args()
    with reporting_errors(), searching(*arguments.config_dir):
        prepare(arguments.overrides, features=not arguments.no_features)


def prepare(overrides: list[str], features: bool = True) -> None:
    """Prepare each experiment. A failure, such as a blocked download, does not stop the others."""
    from spreadlab.runs.train import plan_job  # slow, so imported late for the sake of --help

    failures: dict[str, list[str]] = {}
    for name, arguments in _experiments(overrides).items():
        try:
            experiment = plan_job(compose([f"experiment={name}", *arguments])).experiment()
            experiment.prepare(features)
            log.info("%s is ready.", name)
        except SpreadlabError as error:
            failures.setdefault(str(error), []).append(name)
    if failures:
        lines = [f"  {', '.join(names)}: {message}" for message, names in failures.items()]
        raise SpreadlabError("\n".join(["Not ready:", *lines]))


def _experiments(overrides: list[str]) -> dict[str, list[str]]:
    """Choose the experiments, and give each the overrides it has keys for: ICA has no data.root."""
    named = [word.partition("=")[2] for word in overrides if word.startswith("experiment=")]
    rest = [word for word in overrides if not word.startswith("experiment=")]
    chosen, used = {}, set()
    for name in ",".join(named).split(",") if named else options_of("experiment"):
        cfg = compose([f"experiment={name}"])
        settings = flatten(as_dict(cfg))
        own = [word for word in rest if word.partition("=")[0] in {*settings, *cfg.choices}]
        needs_a_file = "data.path" in settings and not any("data.path=" in word for word in own)
        if named or not needs_a_file:
            chosen[name] = own
            used.update(own)
    # An override that no experiment knows goes to all, to be accepted or refused as in `spreadlab`.
    return {name: [w for w in rest if w in own or w not in used] for name, own in chosen.items()}
