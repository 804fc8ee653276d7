"""The verbs with their keys, the help that describes them, and the parser of `key=value` words.

Nothing here imports more than the standard library at first, so that --help is quick.
"""

import re
import textwrap
from typing import TYPE_CHECKING, NamedTuple

from turnlab.errors import InputError
from turnlab.redaction import PLACEHOLDER, is_secret
from turnlab.study.options import COMMON, DETACH, STUDY_OPTIONS

if TYPE_CHECKING:
    from turnlab.study.request import Request


class Verb(NamedTuple):
    function: str  # as module:name under turnlab.cli; it takes a Request, and returns the exit status
    summary: str
    keys: dict[str, str]  # each with its meaning
    operands: str = ""  # the words that it takes besides keys; its function then gets all the words, unparsed


STUDY = STUDY_OPTIONS | COMMON
TRIALS = {
    "trials": "The number of trials for each arm of a search.",
    "parallel": "The number of a search's trials that run at once. By default enough to fill the launcher.",
}
SEARCH = {key: STUDY[key] for key in ("study", "scale", "out", "scratch", "keep", "redo")} | TRIALS | DETACH
SINGLE = {
    "scale": "cpu (the default), or smoke for very small sizes that only check the wiring.",
    "seed": "The random seed. By default 0.",
    "seeds": "Another way to give the one seed, as a list such as [3].",
} | COMMON
SAME_AS = {"same_as": "The results.json of an earlier report. The command fails if the results differ from those."}
DETECT = {"detect": "A difference, such as 0.05, for which to estimate the seeds and hours that would find it."}
FROM = {"from": "runs (the store, the default), reference (turnlab's own results), or one or more results.json files."}
STAGES = {"run": "The ids of stages from a verb without a study, such as train, separated by commas."}
SHOW = {
    "run": "A run's id. Without study, its training episodes are read, as after `turnlab train`.",
    "arm": "Only this arm, by its name or some of its levels, as in arm=dense,ppo.",
    "seed": "Only the runs with this seed.",
    "split": "train (the default), or the name of a test set.",
    "update": "Only the episodes of this update. In a test set, 0 is before RL.",
    "outcome": "Only the episodes that ended so: won, not_won, or any other ending, such as out_of_steps.",
    "task": "Only the episodes on the task with this id.",
    "episodes": "How many episodes to print. By default 4.",
    "prompt": "If true, each turn's exact prompt is printed in place of its observation.",
}
BUNDLE = {
    "to": "The archive's path.",
    "include": "Further files to pack, separated by commas. `episodes` adds the report's episodes.",
    "leave_out": "Files not to pack.",
    "checked": "Files that were refused, but that you have looked at and want to pack as they are.",
}
COMPARE = {
    "arm": "The column that names each run's arm, or a pattern such as '{arm}_{seed}' where each column is a run.",
    "seed": "The column that names each training run within its arm.",
    "task": "The column that names the task; a run's score is its mean over the tasks.",
    "step": "The column or TensorBoard tag that counts the steps of training.",
    "score": "The column, TensorBoard tag or W&B metric that holds the scores.",
    "layout": "A table has one column of scores (long), one for each arm (wide) or one for each run (transposed).",
    "last": "How many of a run's last scores are averaged, as a count or a share such as 10%.",
    "at": "The step at which every run is scored, or end to score each run at its last step.",
    "failed": "The score that a failed run counts as, or skip to leave such runs out.",
    "baseline": "The arm that every other arm is compared with, in place of comparing all pairs.",
    "paired": "With true, runs that share a seed are compared as pairs; the default is Welch's test.",
    "margin": "The largest difference, in the scores' unit, at which two arms count as equivalent.",
    "better": "Whether a higher score (the default) or a lower one is better.",
    "out": "The folder that receives reports/compare/.",
}
CLEAN = {"out": COMMON["out"], "yes": "If true, the stages are deleted. Otherwise they are only listed."}
MUTATE = {
    "repo": "The folder of a Python project whose tests pass under pytest.",
    "count": "How many instances to make. By default 20.",
    "seed": SINGLE["seed"],
    "out": COMMON["out"],
}
FOLDERS = {key: COMMON[key] for key in ("out", "scratch")}
VERBS = {
    "run": Verb("studies:run", "run what a study still lacks, and write its report", STUDY | DETACH | SAME_AS),
    "plan": Verb("plan:plan", "show a study's arms, what is cached, and the cost of the rest", STUDY | DETACH | DETECT),
    "status": Verb("studies:status", "show the state and latest metrics of each run", STUDY | DETACH),
    "show": Verb("stored:show", "print stored episodes", STUDY | SHOW),
    "cancel": Verb("studies:cancel", "stop the jobs of a study or a search", STUDY | DETACH | TRIALS),
    "prepare": Verb("studies:prepare", "download models and make tasks, for nodes without a network", STUDY),
    "pilot": Verb("plan:pilot", "train each arm for two updates, and measure its cost", STUDY),
    "search": Verb("studies:search", "tune settings with Optuna on validation tasks", SEARCH),
    "report": Verb("studies:report", "rebuild a report from stored results", STUDY | DETACH | FROM),
    "accept": Verb("stored:accept", "record that the edits so far change no result", STUDY | DETACH | TRIALS | STAGES),
    "clean": Verb("stored:clean", "list or delete the stages that no report or search needs", CLEAN),
    "bundle": Verb("stored:bundle", "pack a study, its code and its results into one archive", STUDY | BUNDLE),
    "compare": Verb("compare:main", "compute the same statistics for another trainer's scores", COMPARE, "FILE..."),
    "train": Verb("single_runs:train", "train one model, into OUT/model", SINGLE),
    "eval": Verb("single_runs:evaluate", "score a policy on each task of a split, into OUT/episodes.jsonl", SINGLE),
    "demos": Verb("single_runs:demos", "write the episodes that the expert wins, into OUT/demos.jsonl", SINGLE),
    "judge": Verb("single_runs:judge", "train a judge on labelled episodes and test it, into OUT/judge", SINGLE),
    "pretrain": Verb("single_runs:pretrain", "build a small base model like tiny, into OUT/model", SINGLE),
    "mutate": Verb("utilities:mutate", "plant bugs in a repository, for env=swe, into OUT/instances.jsonl", MUTATE),
    "check": Verb("utilities:check", "test an environment, such as env=module:Class, for common mistakes", {}),
    "doctor": Verb("utilities:doctor", "test this machine's devices and libraries, into OUT/doctor.json", FOLDERS),
    "list": Verb(
        "list:main", "show the studies, environments, algorithms, policies and keys", {}, "[KEY|SECTION|NAME...]"
    ),
}
HELP = """usage: turnlab [VERB] key=value ...

verbs, of which run is the default:
{verbs}

`turnlab VERB --help` explains a verb's own keys. `turnlab list` explains the settings, such as algo.lr.
In a study, algo=ppo pins a factor, algo=ppo,rloo sweeps it, and algo.lr=1e-5 sets a key in every arm.

examples:
  turnlab study=reward_sparsity scale=smoke
  turnlab eval policy=tiny eval.temperature=0

exit status: 0 done, 1 some run or prediction failed, 2 bad input"""
VERB_HELP = """usage: turnlab {words}

{summary}.
{keys}
`turnlab list` explains the settings and the launcher's keys. `turnlab list algo.lr` explains one."""


def help_text(verb: str | None) -> str:
    """Return the help of one verb, or else of the whole command."""
    if verb is None:
        return HELP.format(verbs="\n".join(help_row(name, each.summary) for name, each in VERBS.items()))
    summary = VERBS[verb].summary
    words = " ".join(filter(None, [verb, VERBS[verb].operands, "[key=value ...]"]))
    rows = "".join(f"\n{help_row(key, meaning)}" for key, meaning in VERBS[verb].keys.items())
    return VERB_HELP.format(words=words, summary=summary[0].upper() + summary[1:], keys=rows and f"{rows}\n")


def help_row(name: str, text: str, width: int = 10) -> str:
    """Write a name in a column of this width, and its text wrapped beside it."""
    first, further = f"  {name:{width}} ", " " * (width + 3)
    return textwrap.fill(text, 120, initial_indent=first, subsequent_indent=further, break_on_hyphens=False) or first


def parse(words: list[str], *options: str) -> "Request":
    """Read `key=value` words into a request. `options` are the verb's own keys."""
    from turnlab.study.request import Request

    pairs = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key:
            raise InputError(f"'{word}' is not of the form key=value. A verb goes first; see --help.")
        if (PLACEHOLDER.fullmatch(value) and is_secret(key, value)) or re.search(r"[/:]SECRET(_\d+)?@", value):
            raise InputError(f"in {key}, SECRET stands for a value that turnlab does not print. Give the real one.")
        pairs.append((key, value))
    return Request.of(pairs, *options)
