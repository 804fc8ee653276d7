"""The verb `search`."""

from turnlab.cli.arguments import parse
from turnlab.store.results import SearchResults
from turnlab.study.search.tuning import Tuning


def main(words: list[str]) -> int:
    request = parse(words, "study", "scale", "trials", "parallel", "detach")
    tuning = Tuning(request)
    if request.options.get("detach") == "true":
        job, log = tuning.detach()
        print(f"The search's driver is SLURM job {job}. Its log: {log}")
        return 0
    from turnlab.report.search import write_search

    tuning.run()
    results = SearchResults.load(tuning.folder / "search.json")  # which holds no secret
    write_search(results, tuning.folder)
    print(f"Journal: {tuning.journal.path}")
    return 1 if any(trial["state"] == "fail" for trial in results.trials) else 0
