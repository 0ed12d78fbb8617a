"""SpreadICA against FastICA, three kinds of Picard and, on EEG, AMICA, each with its defaults.

Fills in a CSV file, with a row for each case and seed and a column for each method, and prints it
as a table. A cell that is already there is not measured again. AMICA needs `jamica[jax]`.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from ica_eeg import FOLDS, add_hum, hum_left, information_reduction, read_eeg, split
from ica_families import ASTERISK, families
from tqdm import tqdm

from spreadlab import SpreadICA
from spreadlab.files import write_text
from spreadlab.ica import Matrix
from spreadlab.ica.peers import ALL_PEERS, Separator
from spreadlab.ica.scoring import amari_distance

# The trials of the first case are also timed, which gives the second.
HELD_OUT_EEG, EEG_SECONDS = "eeg_information_reduction", "eeg_cpu_seconds"


class Trial(NamedTuple):
    """Observations, how many sources to find in them, and how to score an unmixing matrix."""

    observations: Matrix
    components: int
    score: Callable[[Matrix], float]


def unmix_with_spread(observations: Matrix, components: int, seed: int) -> Matrix:
    return SpreadICA(components, seed).fit(observations).components_


def unmix_with_amica(observations: Matrix, components: int, seed: int) -> Matrix:
    from jamica import Amica, AmicaConfig  # type: ignore[import-not-found, import-untyped, unused-ignore]

    amica = Amica(AmicaConfig(pcakeep=components), random_state=seed)
    return amica.fit(observations.T).unmixing_matrix_sensor_


METHODS: dict[str, Separator] = {
    "spread": unmix_with_spread,
    **ALL_PEERS,
    "amica": unmix_with_amica,
}


def trials(arguments: argparse.Namespace) -> Iterator[tuple[str, int, Trial]]:
    """Yield each trial with its case's name and its seed or fold."""
    for name, family in families(arguments.asterisk).items():
        if arguments.only and name not in arguments.only:
            continue
        first = arguments.first_seed
        for seed in range(first, first + arguments.seeds * family.repeats):
            observations, mixing = family.problem(seed)
            score = partial(amari_distance, mixing=mixing)
            yield name, seed, Trial(observations, mixing.shape[1], score)
    if arguments.eeg:
        eeg = read_eeg(arguments.eeg)
        for fold in range(FOLDS):
            fitted, held_out = split(eeg, fold)
            reduction = partial(information_reduction, held_out)
            yield HELD_OUT_EEG, fold, Trial(fitted, eeg.shape[1], reduction)
        for seed in range(arguments.first_seed, arguments.first_seed + FOLDS):
            noisy = add_hum(eeg, seed)
            yield "eeg_hum_left", seed, Trial(noisy, eeg.shape[1], partial(hum_left, noisy))


def print_table(results: pd.DataFrame) -> None:
    """Print each case's means, and SpreadICA's ratio to the best peer.

    The ratio comes with its paired standard error.
    """
    print("| Case | Trials | " + " | ".join(METHODS) + " | Over the best peer |")
    print("|---" * (len(METHODS) + 3) + "|")
    for case, rows in results.groupby("case", sort=False):
        means = rows.mean()
        peers = means.drop("spread")
        best = str(peers.idxmax() if case == HELD_OUT_EEG else peers.idxmin())
        ratio, error = (
            means["spread"] / peers[best],
            (rows["spread"] - rows[best]).sem() / peers[best],
        )
        scale = 1 if str(case).startswith("eeg") else 1000
        cells = " | ".join(f"{scale * mean:.4g}" if pd.notna(mean) else "" for mean in means)
        print(f"| `{case}` | {len(rows)} | {cells} | {ratio:.3f} ± {error:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000, help="lower ones are for tuning")
    parser.add_argument("--only", nargs="+", metavar="FAMILY", choices=list(families(ASTERISK)))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--asterisk", type=Path, default=ASTERISK, help="the folder of the sounds")
    parser.add_argument("--eeg", type=Path, help="EEGLAB's sample_data/eeglab_data.fdt")
    arguments = parser.parse_args()

    if not arguments.csv.exists():
        arguments.csv.write_text("case,seed\n")
    cells: dict[Any, Any] = pd.read_csv(arguments.csv, index_col=["case", "seed"]).to_dict("index")
    try:
        for case, seed, trial in tqdm(trials(arguments), disable=None):
            row = cells.setdefault((case, seed), {})
            for method in arguments.methods:
                # AMICA takes minutes for each fit, so it has only the case that it is known for.
                if pd.notna(row.get(method)) or (method == "amica" and case != HELD_OUT_EEG):
                    continue
                started = time.process_time()
                with warnings.catch_warnings(action="ignore"):
                    unmixing = METHODS[method](trial.observations, trial.components, seed)
                seconds = time.process_time() - started
                row[method] = trial.score(unmixing)
                if case == HELD_OUT_EEG:
                    cells.setdefault((EEG_SECONDS, seed), {})[method] = seconds
    finally:  # so that an interrupted comparison can be continued
        results = pd.DataFrame(list(cells.values()), columns=list(METHODS))
        results.index = pd.MultiIndex.from_tuples(list(cells), names=["case", "seed"])
        write_text(arguments.csv, results.to_csv(float_format="%.5g"))
    print_table(results)


if __name__ == "__main__":
    main()
