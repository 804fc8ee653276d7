"""Studies drawn from known populations of scores, and put through the tests that the primaries get."""

import numpy as np
import pandas as pd

from turnlab.stats.estimates import Estimate
from turnlab.stats.sequential import judge_in_batches

FIXED, AUTO = [5], [5, 10, 15, 20]


def verdicts(differences, looks, margin=None):
    """For differences as [primaries, seeds], return each primary's verdict and the seeds at which it stopped."""
    family = [[Estimate.of_mean(own[:seeds]) for seeds in looks] for own in differences]
    return [(found.verdict, at.seeds) for at, found in judge_in_batches(family, [margin] * len(family), looks)]


def rate(studies, looks, among=("better", "worse"), margin=None):
    """Return the share of studies, as [studies, primaries, seeds], in which any primary gets one of these verdicts."""
    return np.mean([any(verdict in among for verdict, _ in verdicts(each, looks, margin)) for each in studies])


def alike(population, rng, studies, primaries=1):
    """Return differences between arms that are drawn from one population. The primaries share their baseline."""
    scores = rng.choice(population, (studies, 1 + primaries, AUTO[-1]))
    return scores[:, 1:] - scores[:, :1]


def coin_collector(folder):
    """Return the default study's scores by density, each as [seeds, algorithms, (success, longer, AUC)]."""
    rows = pd.read_csv(folder / "coin-collector-seeds.csv").sort_values(["seed", "algo"])
    return {name: own[["test", "longer", "auc"]].to_numpy().reshape(20, 3, 3) for name, own in rows.groupby("density")}


def default_primaries(arm, against):
    """From two sides as [studies, seeds, algorithms, measures], return the differences in success and in AUC."""
    return (arm - against).mean(2)[..., [0, 2]].transpose(0, 2, 1)
