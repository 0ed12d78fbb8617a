"""Reading MNE's `Raw` and `Epochs`, and building its `ICA`. MNE is imported only when needed."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spreadlab.errors import InputError, missing_extra
from spreadlab.ica import Matrix
from spreadlab.ica.estimator.whitening import Rows

if TYPE_CHECKING:
    import mne


def is_mne(thing: object) -> bool:
    mne = sys.modules.get("mne")  # whoever has such an object has imported MNE
    return mne is not None and isinstance(thing, mne.io.BaseRaw | mne.BaseEpochs)


def good_channels(info: "mne.Info") -> list[str]:
    """Name the channels that MNE's own ICA would fit: those of brain data that are not bad."""
    import mne

    try:
        by_type = mne.channel_indices_by_type(info, picks="data")
    except ValueError:  # there are none
        by_type = {}
    indices = sorted(i for kind, found in by_type.items() if kind != "ref_meg" for i in found)
    if names := [info.ch_names[i] for i in indices if info.ch_names[i] not in info["bads"]]:
        return names
    raise InputError(
        "The recording has no good channel of EEG, MEG or other brain data. Set the channels' "
        "types, or pass an array such as raw.get_data().T."
    )


def read_samples(recording: Any, names: Sequence[str]) -> Matrix:
    """Return these channels of a `Raw`, or of each epoch in turn, as (samples, channels)."""
    samples = recording.get_data(picks=_find_channels(recording.info, names), verbose=False)
    return np.moveaxis(samples, -2, -1).reshape(-1, len(names))


def read_timing(recording: Any) -> tuple[float | None, Rows]:
    """Return a `Raw`'s rate and the rows under its BAD annotations.

    Epochs are too short to filter and have already dropped their bad ones, so they give neither.
    """
    import mne

    if isinstance(recording, mne.BaseEpochs):
        return None, np.empty(0, np.intp)
    marked = recording.get_data(picks=[0], reject_by_annotation="NaN", verbose=False)
    return recording.info["sfreq"], np.flatnonzero(np.isnan(marked[0]))


def scales_by_type(info: "mne.Info", names: Sequence[str], deviations: Matrix) -> Matrix:
    """Give each channel the root mean square of the `deviations` of its type, as MNE does."""
    types = np.array(info.get_channel_types(_find_channels(info, names)))
    return np.array([np.sqrt(np.square(deviations[types == kind]).mean()) for kind in types])


def build_ica(
    info: "mne.Info", names: Sequence[str] | None, mean: Matrix, mixing: Matrix, scales: Matrix
) -> "mne.preprocessing.ICA":
    """Express `mixing` (X, Z) in MNE's form: a scale for each type, a PCA, and a square matrix."""
    try:
        import mne
    except ImportError as error:
        raise missing_extra("SpreadICA.to_mne", "mne") from error

    if names is None:
        names = info.ch_names if len(info.ch_names) == len(mean) else good_channels(info)
    if len(names) != len(mean):
        raise InputError(
            f"The fit has {len(mean)} channels, but info has {len(info.ch_names)}, of which "
            f"{len(names)} are good data channels. Pass the info of the fitted channels."
        )
    order = np.argsort(_find_channels(info, names))  # MNE takes them in the recording's order
    names = [names[index] for index in order]
    mean, mixing, scales = mean[order], mixing[order], scales[order]
    by_type, count = scales_by_type(info, names, scales), mixing.shape[1]
    # The axes beyond the first `count` carry what no source explains, which `apply` then keeps.
    axes, deviations, rotation = np.linalg.svd(mixing / by_type[:, None])

    # `read_ica` accepts only MNE's own methods, and the method matters only for a new fit.
    ica = mne.preprocessing.ICA(count, method="infomax", verbose=False)
    ica.info = mne.pick_info(info, _find_channels(info, names), verbose=False)
    ica.ch_names, ica.n_components_, ica.current_fit, ica.reject_ = list(names), count, "raw", None
    ica.pre_whitener_, ica.pca_mean_, ica.pca_components_ = by_type[:, None], mean / by_type, axes.T
    ica.pca_explained_variance_ = np.pad(deviations**2, (0, len(mean) - count))
    ica.mixing_matrix_ = deviations[:, None] * rotation
    ica.unmixing_matrix_ = rotation.T / deviations
    ica._update_ica_names()
    return ica


def _find_channels(info: "mne.Info", names: Sequence[str]) -> list[int]:
    if missing := [name for name in names if name not in info.ch_names]:
        raise InputError(f"The recording lacks the fitted channels {', '.join(missing)}.")
    return [info.ch_names.index(name) for name in names]
