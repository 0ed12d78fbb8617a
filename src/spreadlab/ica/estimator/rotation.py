"""A rough rotation of white data: the starting point for maximising the likelihood."""

from itertools import combinations

import numpy as np
from scipy.special import entr

from spreadlab.ica import Matrix

FIXED_POINT_ITERATIONS = 50
SWEEPS, SWEPT_SOURCES, SWEPT_SAMPLES = 4, 12, 2000
ANGLES = 12  # in a quarter turn
GRID, GRID_STEP = np.linspace(-6, 6, 181, retstep=True)
MAX_STARTS, VALUES_FOR_ALL_STARTS = 4, 20_000


def initial_rotation(white: Matrix, random: np.random.RandomState) -> Matrix:
    """Find an orthogonal matrix (Z, Z) that roughly separates `white` (Z, N).

    Small problems have more local optima and cost little, so they get the best of several starts.
    """
    blur = gaussian_blur(max(0.15, 1.7 * white.shape[1] ** (-1 / 3)))  # more for fewer samples
    rotations = []
    for start in range(np.clip(VALUES_FOR_ALL_STARTS // white.size, 1, MAX_STARTS)):
        rotation = np.linalg.qr(random.randn(len(white), len(white))).Q
        if start == 0:
            rotation = _fixed_point(white, rotation)
        rotations.append(_sweep(rotation.astype(white.dtype) @ white, blur, random) @ rotation)
    if len(rotations) == 1:
        return rotations[0]
    return min(rotations, key=lambda rotation: spread_entropy(rotation @ white, blur).sum())


def _fixed_point(white: Matrix, rotation: Matrix) -> Matrix:
    """Refine `rotation` by FastICA's symmetric iteration, which suits light and heavy tails."""
    for _ in range(FIXED_POINT_ITERATIONS):
        bent = np.tanh(rotation.astype(white.dtype) @ white)
        slopes = 1 - np.einsum("in,in->i", bent, bent)[:, None] / white.shape[1]
        left, _, right = np.linalg.svd(bent @ white.T / white.shape[1] - slopes * rotation)
        rotation, before = left @ right, rotation
        if np.abs((rotation * before).sum(axis=1)).min() > 1 - 1e-4:
            break
    return rotation


def gaussian_blur(spread: float) -> Matrix:
    """Return the matrix that adds Gaussian noise of this deviation to a histogram on `GRID`."""
    blur = np.exp(-0.5 * np.square((GRID[:, None] - GRID) / spread))
    return blur / blur.sum(axis=1, keepdims=True)


def spread_entropy(rows: Matrix, blur: Matrix) -> Matrix:
    """Estimate the entropy of each row plus Gaussian noise, up to a constant, from a histogram."""
    cells = ((rows - GRID[0]) / GRID_STEP + 0.5).clip(0, len(GRID) - 1).astype(np.intp)
    cells += len(GRID) * np.arange(len(rows))[:, None]
    counts = np.bincount(cells.ravel(), minlength=len(rows) * len(GRID)).reshape(len(rows), -1)
    return entr(counts @ blur / rows.shape[1]).sum(axis=1)


def _sweep(sources: Matrix, blur: Matrix, random: np.random.RandomState) -> Matrix:
    """Escape local optima by rotating pairs of the most Gaussian sources to their least entropy.

    Changes `sources` (Z, N) in place, and returns the rotation that it applied.
    """
    rotation = np.eye(len(sources))
    angles = np.arange(2 * ANGLES) * np.pi / (2 * ANGLES)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    some = random.permutation(sources.shape[1])[:SWEPT_SAMPLES]
    for _ in range(SWEEPS):
        before, entropies = rotation.copy(), spread_entropy(sources, blur)
        for pair in map(list, combinations(np.argsort(-entropies)[:SWEPT_SOURCES], 2)):
            by_angle = spread_entropy(directions @ sources[np.ix_(pair, some)], blur)
            best = by_angle.reshape(2, ANGLES).sum(axis=0).argmin()
            if best:
                turn = directions[[best, best + ANGLES]]
                turned = turn @ sources[pair]
                turned_entropies = spread_entropy(turned, blur)
                if turned_entropies.sum() < entropies[pair].sum():
                    sources[pair], entropies[pair] = turned, turned_entropies
                    rotation[pair] = turn @ rotation[pair]
        if np.array_equal(rotation, before):
            break
    return rotation
