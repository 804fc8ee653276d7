"""The command line: `turnlab [VERB] key=value ...`."""

import errno
import importlib
import io
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata

from turnlab import redaction
from turnlab.errors import InputError, unknown
from turnlab.log import filtered_output

VERBS = {  # each has a file of its name in this package, and this line in the help
    "run": "run what a study still lacks, then write its report (the default)",
    "plan": "show a study's arms, what is cached, and what the rest should cost; takes detect=SIZE",
    "status": "show where each run stands",
    "show": "print stored episodes; takes arm, seed, split, update, outcome and prompt=true",
    "cancel": "stop a study's jobs, and no others",
    "prepare": "fetch and make all that offline nodes need",
    "pilot": "try each arm for two updates, and measure its cost",
    "search": "tune with Optuna on validation tasks; takes trials=N",
    "report": "rebuild a report from stored results; takes study=all and from=reference",
    "accept": "record that the edits since a study's runs change no result",
    "clean": "list the stages that no report or search needs; yes=true deletes them",
    "bundle": "pack a study, its code and its results into one archive for someone else",
    "compare": "the same statistics for scores from any other trainer; takes FILE...",
    "train": "train one model, into OUT/model",
    "eval": "play each task of a split once, into OUT/episodes.jsonl",
    "demos": "write the expert's wins, into OUT/demos.jsonl",
    "judge": "train a judge on labelled episodes and test it, into OUT/judge",
    "pretrain": "build a small base model like tiny, into OUT/model",
    "mutate": "plant bugs in repo=FOLDER, as instances for env=swe, into OUT/instances.jsonl",
    "check": "say what an environment gets wrong; takes env=module:Class",
    "doctor": "try this machine's devices, libraries and arithmetic, into OUT/doctor.json",
    "list": "show the studies, environments, algorithms, policies and every key",
}
HELP = """usage: turnlab [VERB] key=value ...

verbs:
{verbs}

keys:
  study=NAME|FILE.yaml    scale=smoke|cpu|paper    seeds=5|[3,4,5]|auto    out=FOLDER
  launcher=local|inline|slurm    scratch=FOLDER    keep=none|final|resumable    max_hours=N
  verbose=true prints every stage and every table
  algo=ppo pins a factor, algo=ppo,rloo sweeps it, and algo.lr=1e-5 sets a field

examples:
  turnlab study=reward_sparsity scale=smoke
  turnlab eval policy=tiny eval.temperature=0

exit status: 0 done, 1 some run or prediction failed, 2 bad input"""


def main(argv: Sequence[str] | None = None) -> int:
    words = [*(sys.argv[1:] if argv is None else argv)]
    if not words or {"-h", "--help", "help"} & set(words):
        print(HELP.format(verbs="\n".join(f"  {verb:9} {line}" for verb, line in VERBS.items())))
        return 0 if words else 2
    if words == ["--version"]:
        print(f"turnlab {metadata.version('turnlab')}")
        return 0
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an ASCII terminal must not end a study
    redaction.known.update(redaction.secrets_in(redaction.settings_in_words(words)))
    with filtered_output():
        return _run_verb(words)


def _run_verb(words: list[str]) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        verb = "run" if "=" in words[0] else words.pop(0)
        if verb not in VERBS:
            raise InputError(f"{unknown('verb', verb, VERBS)} Settings are written as key=value.")
        from turnlab.config.registry import fresh_user_code

        with fresh_user_code():
            return int(importlib.import_module(f"turnlab.cli.{verb}").main(words))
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
    except Exception:  # Python would print it too, but unfiltered
        traceback.print_exc()
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
        redaction.known.clear()
