"""Remove blinks and mains hum from an EEG with `SpreadICA`.

    python examples/clean_eeg.py    # writes runs/examples/clean_eeg.png

Every electrode records a mixture of the brain, the eyes and the mains. ICA separates the mixture
into sources, so the unwanted ones can be subtracted from each channel.

The recording is synthetic, so the cleaned EEG can be compared with the true one. `clean_raw` does
the same for a recording that MNE has read. For an EDF or text file, see docs/recordings.md.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, stats

from spreadlab import SpreadICA

if TYPE_CHECKING:
    import mne

PICTURE = Path("runs/examples/clean_eeg.png")
CHANNELS = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "O1", "O2"]
RATE, SHOWN_SECONDS, GAP = 250, 2, 100  # Hz, s, µV


def simulate(seconds: int = 60, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """An EEG in µV, and the same without blinks and hum: each (samples, channels)."""
    rng, time = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE

    def noise(low: float, high: float) -> np.ndarray:
        band = signal.butter(2, (low, high), "bandpass", fs=RATE, output="sos")
        return stats.zscore(signal.sosfilt(band, rng.normal(size=len(time))))

    bands = [(1, 8), (4, 8), (8, 12), (8, 12), (13, 30), (2, 40)]  # in Hz
    rhythms = np.array([noise(*band) * np.exp(0.4 * noise(0.1, 1)) for band in bands])  # in bursts
    brain = rhythms.T @ rng.normal(scale=4, size=(6, 8)) + rng.normal(0, 0.5, (len(time), 8))
    blink_times = np.arange(1, seconds, 3) + rng.uniform(0, 1.5, len(range(1, seconds, 3)))
    blinks = np.exp(-(((time[:, None] - blink_times) / 0.1) ** 2)).sum(axis=1)
    eyes = np.outer(blinks, [150, 140, 60, 55, 20, 20, 5, 5])  # largest on the forehead
    hum = np.outer(np.sin(2 * np.pi * 50 * time), rng.uniform(5, 20, 8))
    return brain + eyes + hum, brain


def find_artefacts(sources: np.ndarray, rate: float) -> np.ndarray:
    """For each source, whether it is mostly mains hum, or is slow and one-sided as blinks are."""
    hertz, power = signal.periodogram(sources, rate, axis=0)
    share = power / power.sum(axis=0)
    hum = share[(abs(hertz - 50) < 1) | (abs(hertz - 60) < 1)].sum(axis=0) > 0.5
    blinks = (share[hertz < 5].sum(axis=0) > 0.5) & (stats.skew(sources) > 2)
    return hum | blinks


def clean(eeg: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The EEG (samples, channels) without its artefacts, its sources, and which were removed."""
    ica = SpreadICA(random_state=0)
    sources = ica.fit_transform(eeg, rate=rate)  # with the rate, drift is kept out of the fit
    removed = find_artefacts(sources, rate)
    # A column of `mixing_` says how strongly one source reaches each electrode.
    return eeg - sources[:, removed] @ ica.mixing_[:, removed].T, sources, removed


def clean_raw(raw: "mne.io.Raw") -> "mne.io.Raw":
    """A copy of MNE's `raw` without its artefacts. What is marked as bad is not fitted."""
    ica = SpreadICA(random_state=0).fit(raw).to_mne(raw.info)
    sources = ica.get_sources(raw).get_data().T
    ica.exclude = np.flatnonzero(find_artefacts(sources, raw.info["sfreq"])).tolist()
    return ica.apply(raw.copy().load_data())


def draw(eeg: np.ndarray, cleaned: np.ndarray, sources: np.ndarray, removed: np.ndarray) -> Figure:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    before, middle, after = figure.subplots(1, 3, sharex=True)
    for axis, traces, gap in ((before, eeg, GAP), (middle, sources, 7), (after, cleaned, GAP)):
        shown = (traces - np.median(traces, axis=0))[: SHOWN_SECONDS * RATE].T / gap
        for row, trace in enumerate(shown, start=1):
            colour = "C3" if axis is middle and removed[row - 1] else "0.15"
            axis.plot(np.arange(len(trace)) / RATE, row - trace, color=colour, linewidth=0.6)
        axis.set_yticks(range(1, len(shown) + 1), labels=None if axis is middle else CHANNELS)
        axis.set(xlabel="Seconds", xmargin=0, ylim=(len(shown) + 0.8, -1))
    before.set_title(f"Synthetic EEG; rows are {GAP} µV apart")
    middle.set_title("Its sources; the artefacts are red")
    after.set_title("The EEG without the red sources")
    return figure


def main() -> np.ndarray:
    eeg, truth = simulate()
    cleaned, sources, removed = clean(eeg, RATE)
    print(f"Removed sources {(np.flatnonzero(removed) + 1).tolist()} of {len(removed)}.")
    # ICA leaves each channel's mean as it was, so constant offsets do not count as errors.
    before, after = (np.sqrt((x - truth).var(axis=0).mean()) for x in (eeg, cleaned))
    print(f"The true EEG has an RMS of {truth.std():.1f} µV.")
    print(f"The RMS error is {before:.1f} µV before cleaning, and {after:.1f} µV after.")
    PICTURE.parent.mkdir(parents=True, exist_ok=True)
    draw(eeg, cleaned, sources, removed).savefig(PICTURE, dpi=80)
    return cleaned


if __name__ == "__main__":
    main()
