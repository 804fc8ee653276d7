"""Estimates from the trials of a search: each setting's score without its luck, and the best score to expect."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, special

LENGTH_SCALES = (0.1, 0.2, 0.3, 0.45)  # as shares of a range; the prior weight of each is its square
NOISE_SHARES = (0.001, 0.03, 0.3, 1)  # the variance between seeds, over that between settings


def smoothed(points: ArrayLike, scores: ArrayLike, at: ArrayLike) -> NDArray[np.float64]:
    """Estimate the mean score at each point of `at`, from one noisy score at each of `points`.

    Points are rows of positions from 0 to 1, and may repeat. The estimate is the posterior mean of a Gaussian process
    (Rasmussen and Williams, 2006, equation 2.25), averaged over a grid of its length scale and noise by their
    probability. So a lucky score among poor neighbours is discounted, and scores without noise are left as they are.
    The scores may be in any unit, and higher ones are better.
    """
    known, wanted, y = (np.asarray(each, dtype=float) for each in (points, at, scores))
    if not np.ptp(y):
        return np.full(len(wanted), y[0])
    within, across = (((rows[:, None] - known) ** 2).sum(axis=2) for rows in (known, wanted))
    # Far from any trial, the estimate falls to a poor score. Each point counts once, however many seeds it has.
    same = np.unique(within == 0, axis=0)
    prior_mean = np.quantile(same @ y / same.sum(axis=1), 0.25)
    centred, means, log_weights = y - prior_mean, [], []
    for length, noise in itertools.product(LENGTH_SCALES, NOISE_SHARES):
        factor = linalg.cho_factor(np.exp(-within / (2 * length**2)) + noise * np.eye(len(y)))
        weights = linalg.cho_solve(factor, centred)
        means.append(np.exp(-across / (2 * length**2)) @ weights)
        # This is the log likelihood with the process's variance integrated out.
        likelihood = -len(y) / 2 * np.log(centred @ weights) - np.log(np.diag(factor[0])).sum()
        log_weights.append(likelihood + 2 * np.log(length))
    return np.asarray(prior_mean + special.softmax(log_weights) @ np.array(means))


def expected_best(scores: ArrayLike) -> NDArray[np.float64]:
    """Return the expected best of 1, 2, ... n trials that are drawn with replacement from these n scores.

    This is the estimator of Dodge et al. (2019), "Show Your Work". For the scores 0 and 1, it gives 0.5 and 0.75.
    """
    ordered = np.sort(np.asarray(scores, dtype=float))
    draws = np.arange(1, len(ordered) + 1)[:, None]
    return np.diff(np.linspace(0, 1, len(ordered) + 1) ** draws, axis=1) @ ordered
