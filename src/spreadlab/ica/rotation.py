"""A rough rotation of white data, from which the likelihood is maximised."""

from itertools import combinations

import numpy as np

from spreadlab.ica.mixture import Matrix

SWEEPS, SWEPT_SOURCES, SWEPT_POINTS, ANGLES = 4, 12, 2000, 12
SWEEP_SIGMA = 0.2
GRID, GRID_STEP = np.linspace(-6, 6, 181, retstep=True)
BLUR = np.exp(-0.5 * np.square((GRID[:, None] - GRID) / SWEEP_SIGMA))
BLUR /= BLUR.sum(axis=1, keepdims=True)


def initial_rotation(white: Matrix, random: np.random.RandomState) -> Matrix:
    """An orthogonal matrix (Z, Z) that roughly separates `white` (Z, N)."""
    white = white[:, :: -(-white.shape[1] // 50_000)]
    rotation = fixed_point(white, random)
    return sweep(rotation @ white, random) @ rotation


def fixed_point(white, random, iterations=50):
    """A rough rotation, by FastICA's symmetric rule, which takes light or heavy tails."""
    white = white.astype(np.float32)
    rotation = np.linalg.qr(random.standard_normal((len(white), len(white)))).Q
    for _ in range(iterations):
        bent = np.tanh(rotation.astype(np.float32) @ white)
        slopes = 1 - np.square(bent).mean(axis=1, keepdims=True)
        left, _, right = np.linalg.svd(bent @ white.T / white.shape[1] - slopes * rotation)
        rotation, before = left @ right, rotation
        if np.abs((rotation * before).sum(axis=1)).min() > 1 - 1e-4:
            break
    return rotation


def spread_entropy(rows):
    """The entropy of each row plus Gaussian noise, up to a constant, by binning and blurring."""
    cells = ((rows - GRID[0]) / GRID_STEP).clip(0, len(GRID) - 1).astype(np.intp)
    cells += len(GRID) * np.arange(len(rows))[:, None]
    counts = np.bincount(cells.ravel(), minlength=len(rows) * len(GRID)).reshape(len(rows), -1)
    mass = counts @ BLUR / rows.shape[1]
    return -(mass * np.log(mass + 1e-300)).sum(axis=1)


def sweep(sources, random):
    """Escape local optima: turn pairs of the most Gaussian sources to their least entropy."""
    sources, rotation = sources.copy(), np.eye(len(sources))
    angles = np.arange(2 * ANGLES) * np.pi / (2 * ANGLES)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    some = random.permutation(sources.shape[1])[:SWEPT_POINTS]
    for _ in range(SWEEPS):
        before = rotation.copy()
        for pair in map(
            list, combinations(np.argsort(-spread_entropy(sources))[:SWEPT_SOURCES], 2)
        ):
            entropies = spread_entropy(directions @ sources[np.ix_(pair, some)])
            best = entropies.reshape(2, ANGLES).sum(axis=0).argmin()
            if 1 < best < ANGLES - 1:  # small turns are noise, and `descend` makes them better
                turn = directions[[best, best + ANGLES]]
                turned = turn @ sources[pair]
                if spread_entropy(turned).sum() < spread_entropy(sources[pair]).sum():
                    sources[pair], rotation[pair] = turned, turn @ rotation[pair]
        if np.array_equal(rotation, before):
            break
    return rotation
