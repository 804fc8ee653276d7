"""The verb `eval`."""

from collections import Counter

from turnlab.cli.arguments import parse
from turnlab.config.seeds import played_seeds
from turnlab.log import warn
from turnlab.store.files import read_lines, write_lines
from turnlab.store.metrics import never_started
from turnlab.study.lone_runs import SINGLE_OPTIONS, config_and_seed, play, play_keys


def main(words: list[str]) -> int:
    request = parse(words, *SINGLE_OPTIONS)
    config, seed = config_and_seed(request, play_keys())
    if not (job := play(request, config, seed, played_seeds(config, "test", config.eval.tasks))):
        return 1
    episodes, path = read_lines(job.output), request.out / "episodes.jsonl"
    write_lines(path, episodes)
    ends = ", ".join(f"{count} {end}" for end, count in Counter(row["end"] for row in episodes).most_common())
    unstarted = sum(map(never_started, episodes))
    if faults := [row["fault"] for row in episodes if row["fault"] is not None]:
        fates = f"{unstarted} could not start and are left out, and {len(faults) - unstarted} count as not won"
        warn(f"{len(faults)} episode(s) broke down: {fates}. The first: {faults[0]}")
    scored = f"{len(episodes) - unstarted} {'tasks' if config.eval.attempts == 1 else 'episodes'}"
    if labelled := sum("model_labelled" in row for row in episodes):
        ends += f"; {labelled} model-labelled"
    print(f"Success: {job.result()['success']:.1%} of {scored} ({ends})\nEpisodes: {path}")
    return 0
