"""The verb `cancel`."""

from turnlab.cli.arguments import parse
from turnlab.study.request import STUDY_OPTIONS
from turnlab.tools.status import stop


def main(words: list[str]) -> int:
    drivers, jobs, elsewhere = stop(parse(words, *STUDY_OPTIONS, "detach", "trials", "parallel"))
    if elsewhere:
        print(f"A driver on {', '.join(elsewhere)} may still run. Cancel it from there.")
    print(f"Stopped {drivers} driver(s) and {jobs} SLURM job(s). Finished stages and checkpoints are kept.")
    return 0
