"""The verb `doctor`."""

from collections import Counter

from turnlab.cli.arguments import parse
from turnlab.config.keys import require
from turnlab.config.resolving import resolve
from turnlab.study.request import writable
from turnlab.tools.doctor.checks import FILE, examine


def main(words: list[str]) -> int:
    request = parse(words)
    require(request.given, ["out", "scratch", "policy.device"])
    device = resolve(request.pinned()).policy.device
    for key, folder in {"out": request.out, "scratch": request.scratch}.items():
        if folder:
            writable(key, str(folder)).mkdir(parents=True, exist_ok=True)
    counts = Counter[str]()
    for name, finding in examine(request.out, request.scratch, device):
        counts[finding.status] += 1
        status = "FAILED" if finding.status == "failed" else finding.status.replace("_", " ")
        print(f"{status:9}  {name}: {finding.detail}", flush=True)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['not_tried']} not tried.", end=" ")
    print(f"The figures are in {request.out / FILE}")
    return 1 if counts["failed"] else 0
