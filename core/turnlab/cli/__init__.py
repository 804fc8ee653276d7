"""The command line: `turnlab [VERB] key=value ...`."""

import errno
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from importlib import metadata

from turnlab.settings import InputError, unknown

VERBS = {  # its function in this package, and its line in the help
    "run": ("studies.run", "run what a study still lacks, then write its report (the default)"),
    "plan": ("studies.plan", "show a study's arms, what is cached, and what the rest should cost"),
    "status": ("watching.status", "show where each run stands"),
    "cancel": ("watching.cancel", "stop a study's jobs, and no others"),
    "prepare": ("studies.prepare", "fetch and make all that offline nodes need"),
    "pilot": ("studies.pilot", "try each arm for two updates, and measure its cost"),
    "search": ("searching.search", "tune with Optuna on validation tasks; takes trials=N"),
    "report": ("reporting.report", "rebuild a report from stored results; takes study=all and from=reference"),
    "compare": ("comparing.compare", "the same statistics for scores from any other trainer; takes FILE..."),
    "train": ("training.train", "train one model, into OUT/model"),
    "eval": ("playing.evaluate", "play each task of a split once, into OUT/episodes.jsonl"),
    "demos": ("playing.demos", "write the expert's wins, into OUT/demos.jsonl"),
    "judge": ("training.judge", "train a judge on labelled episodes and test it, into OUT/judge"),
    "pretrain": ("training.pretrain", "build a small base model like tiny, into OUT/model"),
    "mutate": ("mutating.mutate", "plant bugs in repo=FOLDER, as instances for env=swe, into OUT/instances.jsonl"),
    "check": ("checking.check", "say what an environment gets wrong; takes env=module:Class"),
    "list": ("listing.show", "show the studies, environments, algorithms, policies and every key"),
}
HELP = """usage: turnlab [VERB] key=value ...

verbs:
{verbs}

keys:
  study=NAME|FILE.yaml    scale=smoke|cpu|paper    seeds=5|[3,4,5]|auto    out=FOLDER
  launcher=local|slurm    scratch=FOLDER    keep=none|final|resumable    max_hours=N
  algo=ppo pins a factor, algo=ppo,rloo sweeps it, and algo.lr=1e-5 sets a field

examples:
  turnlab study=reward_sparsity scale=smoke
  turnlab eval policy=tiny eval.temperature=0

exit status: 0 done, 1 some run failed, 2 bad input"""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or {"-h", "--help", "help"} & set(words):
        print(HELP.format(verbs="\n".join(f"  {verb:9} {line}" for verb, (_, line) in VERBS.items())))
        return 0 if words else 2
    if words == ["--version"]:
        print(f"turnlab {metadata.version('turnlab')}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an ASCII terminal must not end a study
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        verb = "run" if "=" in words[0] else words.pop(0)
        if verb not in VERBS:
            raise InputError(f"{unknown('verb', verb, VERBS)} Settings are written as key=value.")
        module, function = VERBS[verb][0].split(".")
        return int(getattr(importlib.import_module(f"turnlab.cli.{module}"), function)(words))
    except InputError as error:
        print(f"turnlab: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        full = " Free some space, and run the command again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        print(f"turnlab: {error}.{full}" if full else f"turnlab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(
            "turnlab: stopped. The same command carries on. Any SLURM jobs go on meanwhile, until `cancel`.",
            file=sys.stderr,
        )
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
