"""`tuning.py [REPEATS]` measures the search on simulated runs, for the tables in docs/statistics.md.

A method's mean score is a bump over the logarithm of its learning rate, from 0.05 to 0.7, in a range of 100-fold. At
three times the best rate, it has lost half of its height. A second key, where there is one, has a bump twice as wide.
A seed's score is drawn from a beta distribution, whose spread is that of the sparse arms of `reward_sparsity`: their
standard deviations are 0.21, 0.25 and 0.40, at means of 0.31, 0.60 and 0.67, and here they are about 0.29.
"""

import math
import sys
from dataclasses import dataclass

import numpy as np
import optuna
from optuna.trial import TrialState

from turnlab.stats.estimates import ALPHA, Estimate
from turnlab.study.definition.search import Dimension, Search
from turnlab.study.search.strategy import Strategy, phase_of, pruner

WORST, BEST, CONCENTRATION = 0.05, 0.7, 1.7
THREEFOLD = math.log(3) / math.log(100)  # as a share of the range
WIDTH = THREEFOLD / math.sqrt(2 * math.log(2))
SHARE_LEARNT, VALIDATION_GAMES = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1]), 64  # at eight validations
optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class Method:
    peak: np.ndarray  # the best position in each range
    rng: np.random.Generator

    def search(self, seeds, seed=0):
        space = {key: Dimension("log", [1e-4, 1e-2], {}) for key in ("algo.lr", "algo.kl")[: len(self.peak)]}
        return Search(space, [], {}, list(range(1000, 1000 + seeds)), "final", seed)

    def mean(self, settings):
        places = np.log(np.array(list(settings.values())) / 1e-4) / math.log(100)
        distances = (places - self.peak) / (WIDTH * np.array([1, 2])[: len(places)])
        return WORST + (BEST - WORST) * math.exp(-(distances**2).sum() / 2)

    def finals(self, settings, seeds):
        mean = self.mean(settings)
        return self.rng.beta(mean * CONCENTRATION, (1 - mean) * CONCENTRATION, seeds)

    def run(self, study, trial, seeds, may_prune):
        """Report a trial's validation curve to Optuna, and end the trial."""
        truth = 0.02 + np.outer(SHARE_LEARNT, self.finals(trial.params, seeds) - 0.02)
        curves = self.rng.binomial(VALIDATION_GAMES, truth) / VALIDATION_GAMES
        for update, scores in enumerate(curves, 1):
            trial.report(scores.mean(), update)
            if may_prune and update < len(curves) and trial.should_prune():
                return study.tell(trial, state=TrialState.PRUNED)
        trial.set_user_attr("scores", [curves[-1].tolist()])
        return study.tell(trial, curves[-1].mean())


def tuned(method, trials, seeds, seed=0):
    """Run turnlab's search, and return the settings that it chooses."""
    search = method.search(seeds, seed)
    strategy = Strategy(search, search.space, {}, range(5))
    study = optuna.create_study(
        direction="maximize", pruner=pruner(len(SHARE_LEARNT)), sampler=optuna.samplers.RandomSampler()
    )
    for _ in range(trials):
        study.enqueue_trial(*strategy.next_trial(study, trials))
        strategy.suggest(trial := study.ask())
        method.run(study, trial, seeds, may_prune=phase_of(trial) == "tpe")
    estimates = strategy.estimates(study)
    return study.trials[max(estimates, key=estimates.get)].params


def tuned_by_plain_tpe(method, trials, seeds, prunes=True):
    """Return the best trial's settings, under TPE and median pruning from the fifth trial, as in the last release."""
    search = method.search(seeds)
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=4))
    for number in range(trials):
        study.sampler = optuna.samplers.TPESampler(seed=number, n_startup_trials=4, constant_liar=True)
        Strategy(search, search.space, {}, []).suggest(trial := study.ask())
        method.run(study, trial, seeds, prunes)
    return study.best_params


def regrets(choose, keys, repeats):
    """Return how far the chosen settings' mean score falls short of the best, with the peak anywhere in the range."""
    methods = (Method((rng := np.random.default_rng([1, n])).uniform(size=keys), rng) for n in range(repeats))
    return np.array([BEST - method.mean(choose(method, n % 16)) for n, method in enumerate(methods)])


def told_apart(trials, seeds, repeats):
    """Return how often five seeds tell apart two copies of a method whose best rates differ threefold.

    They have settings from their own searches; or both have those of the first one's; or each has its true best.
    """
    found = []
    for n in range(repeats):
        rng = np.random.default_rng([1, n])
        low = rng.uniform(0, 1 - THREEFOLD, size=1)
        copies = [Method(peak, rng) for peak in rng.permutation([low, low + THREEFOLD])]
        own = [tuned(copy, trials, seeds, n % 16) for copy in copies]
        perfect = [{"algo.lr": 1e-4 * 100 ** copy.peak[0]} for copy in copies]
        studies = [[study(copies, chosen) for _ in range(10)] for chosen in (own, own[:1] * 2, perfect)]
        found.append(np.abs(studies).mean(axis=1))
    return np.transpose(found)


def study(methods, settings):
    """Return 1 if five seeds find the first method better, -1 if they find it worse, and else 0."""
    ours, theirs = (method.finals(own, 5) for method, own in zip(methods, settings, strict=True))
    difference = Estimate.of_mean(ours - theirs)
    return np.sign(difference.value) * (difference.test(None).difference < ALPHA)


def with_error(values):
    return f"{100 * values.mean():.1f} ± {196 * values.std(ddof=1) / math.sqrt(len(values)):.1f}"


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 600
    print("keys, trials, seeds | regret in points: turnlab | plain TPE | ratio | plain TPE without pruning | ratio")
    for keys, trials, seeds in ((1, 6, 3), (1, 12, 2), (1, 20, 2), (1, 36, 1), (2, 12, 2)):
        ours = regrets(lambda method, seed, n=trials, s=seeds: tuned(method, n, s, seed), keys, repeats)
        cells = [f"{keys}, {trials}, {seeds}", with_error(ours)]
        for prunes in (True, False):
            plain = regrets(lambda m, _, n=trials, s=seeds, p=prunes: tuned_by_plain_tpe(m, n, s, p), keys, repeats)
            cells += [with_error(plain), f"{ours.mean() / plain.mean():.2f}"]
        print(*cells, sep=" | ", flush=True)
    print("trials, seeds | % told apart: each tuned | shared | perfectly tuned")
    for trials, seeds in ((6, 3), (12, 2), (20, 2)):
        print(f"{trials}, {seeds}", *map(with_error, told_apart(trials, seeds, repeats)), sep=" | ", flush=True)
