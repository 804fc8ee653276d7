"""The verb `clean`."""

import shutil
from contextlib import nullcontext, suppress

from turnlab.cli.arguments import parse
from turnlab.config.keys import require
from turnlab.errors import InputError
from turnlab.store.files import Damaged
from turnlab.store.jobs import Job
from turnlab.study.clean import delete, size_of, unneeded, unneeded_snapshots


def main(words: list[str]) -> int:
    request = parse(words, "yes")
    require(request.given.keys() - {"launcher"}, ["out", "yes"])
    if not request.store.is_dir():
        raise InputError(f"there is no store in {request.out}. Give the out that your studies had.")
    is_confirmed = request.options.get("yes") == "true"
    if is_confirmed:
        request.open_store()
    # A command that starts meanwhile waits here, before it looks for the stages that it needs.
    with request.store_lock() if is_confirmed else nullcontext():
        found = unneeded(request)
        sizes = {job: size_of(folders) for job, folders in found.items()}
        for job in sorted(found, key=lambda job: -sizes[job]):
            print(f"{sizes[job] / 1e6:10,.1f} MB  {job.path.name:26} {_described(job)}".rstrip())
            if is_confirmed:
                delete(job, found[job])
        for snapshot in (snapshots := unneeded_snapshots(request, found)):
            print(f"{(size := size_of([snapshot])) / 1e6:10,.1f} MB  code/{snapshot.name}")
            sizes[Job(snapshot)] = size
            if is_confirmed:
                shutil.rmtree(snapshot)
    total = f"{len(found)} stage(s) and {len(snapshots)} snapshot(s) of code, of {sum(sizes.values()) / 1e6:,.1f} MB"
    if not sizes:
        print("Every stage is needed by a report, a search or a running job.")
    elif is_confirmed:
        print(f"Deleted {total}.")
    else:
        print(f"No report, search or running job needs these {total}. To delete them, add yes=true.")
    return 0


def _described(job: Job) -> str:
    parts = [] if job.done else ["unfinished"]
    with suppress(Damaged, FileNotFoundError):
        spec = job.spec()
        parts = [*filter(None, [spec.study, spec.arm]), *[f"seed {spec.args.get('seed')}"] * bool(spec.arm), *parts]
    return ", ".join(parts)
