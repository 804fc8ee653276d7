"""`error_rates.py DATA_FOLDER` prints the simulated figures of docs/statistics.md. It takes about five minutes."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from simulated import AUTO, FIXED, alike, coin_collector, default_primaries, rate, verdicts
from turnlab.stats.estimates import ALPHA, Estimate, judge, seeds_needed

STUDIES = 20_000


def row(name, studies, **how):
    print(f"{name}: {rate(studies, FIXED, **how):.1%} with five seeds, {rate(studies, AUTO, **how):.1%} with auto")


def seeds_until_all_are_decided(dense, sparse):
    """The rule that primaries replace: every arm goes on until each comparison, on both test sets, has a verdict."""
    differences = (dense - sparse)[..., :2].reshape(len(dense), -1).T
    for seeds in AUTO:
        found = judge([Estimate.of_mean(own[:seeds]) for own in differences], None, len(AUTO))
        if all(each.verdict != "undecided" for each in found):
            break
    return seeds


def is_decided_by_following_the_advice(differences):
    first = Estimate.of_mean(differences[:5])
    seeds = int(min(seeds_needed(first, None, ALPHA), len(differences)))
    return any(judge([each], None)[0].verdict != "undecided" for each in (first, Estimate.of_mean(differences[:seeds])))


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    normal, td3, coins = rng.normal(size=10**6), np.loadtxt(folder / "td3-halfcheetah.txt"), coin_collector(folder)
    for name, population in (("normal", normal), ("TD3", td3 / td3.std())):
        for primaries in (1, 3):
            row(f"{name}, {primaries} primaries", alike(population, rng, STUDIES, primaries))
        row(f"{name}, false equivalence", alike(population, rng, STUDIES) + 2, among=["equivalent"], margin=2)
    for name, scores in coins.items():
        row(f"{name} against itself", default_primaries(*rng.choice(scores, (2, STUDIES, 20))))

    one, other = rng.exponential(size=(STUDIES, 1, 20)), rng.normal(1, 0.2, (STUDIES, 1, 20))
    row("equal means, exponential against narrow normal", one - other)
    grpo = coins["dense"][:, 0, 0]
    row(
        "equal means, dense GRPO against normal", rng.choice(grpo, one.shape) - rng.normal(grpo.mean(), 0.01, one.shape)
    )
    advised = np.mean([is_decided_by_following_the_advice(own) for own in rng.normal(size=(STUDIES, 50))])
    print(f"five seeds, and then those that 'not yet' gives, up to 50: {advised:.1%}")

    orders = np.array([rng.permutation(20) for _ in range(STUDIES // 10)])
    dense, sparse = coins["dense"][orders], coins["sparse"][orders]
    studies = default_primaries(dense, sparse)
    decided = np.mean([all(verdict == "better" for verdict, _ in verdicts(each, FIXED)) for each in studies])
    print(f"five seeds decide both of the default study's primaries: {decided:.1%}")
    seeds = np.mean([max(seeds for _, seeds in verdicts(each, AUTO)) for each in studies])
    every = np.mean([seeds_until_all_are_decided(*each) for each in zip(dense, sparse, strict=True)])
    print(f"seeds=auto: {6 * seeds:.1f} runs of these six arms, against {6 * every:.1f} to decide every comparison")
