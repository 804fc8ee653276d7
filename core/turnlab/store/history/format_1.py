"""Reads what format 1 stored, and works out the ids that it gave to stages.

Its folders keep their names for good, so that reports, journals and notebooks go on finding them. Ids are worked out
from a planned stage, and never from a stored one, which has only the paths of its data and the names of its plug-ins.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from turnlab.data.files import file_digest
from turnlab.plugins import usercode
from turnlab.plugins.dependencies import Dependency, code_version, digest
from turnlab.settings import defaults_of
from turnlab.store.origin import Origin

BEGUN = "begun.json"  # had the provenance of a stage that was under way
_BROWSER = "observe syntax instructions grid pages"
_BY_TURN = "gamma lam critic critic_lr replay replay_ratio perplexity_low perplexity_high"
_BY_TURN += " curriculum value_low value_high"
_A2C = "entropy_weight gamma value_weight demo_share"
# The settings that ids took in even at their defaults: by section, and by the name of an environment or algorithm.
ALWAYS_HASHED = {
    "policy": "max_new_tokens batch_episodes",
    "context": "k",
    "endpoint": "url model",
    "reward": "density shuffle",
    "judge": "url model instructions max_new_tokens view explain screenshots hide data epochs lr batch_size",
    "writer": "url model instructions max_new_tokens",
    "sft": "epochs lr batch_size",
    "train": "updates batch_size tasks validation_tasks validate_every",
    "eval": "temperature",
    "env": "name max_steps",
    "textworld": "task engine",
    "swe": "data train_data test_tasks task solution verification timeout test_timeout memory disk max_output",
    "miniwob": f"{_BROWSER} task threshold",
    "shop": f"{_BROWSER} constraints popups slow_loads failed_loads",
    "web": f"{_BROWSER} data train_data task sites hosts start reset stop pause blocked width height",
    "gymnasium": "winning_reward task instructions has_progress",
    "textarena": "task options instructions winning_reward actions",
    "gem": "task options instructions winning_reward",
    "openenv": "success_field winning_reward url task options instructions fields",
    "dataset": "data train_data test_tasks subset prompt answer instructions grader winning_reward tools",
    "algo": "name lr temperature group_size epochs minibatches clip_low clip_high max_grad_norm kl",
    "ppo": "gamma lam critic_lr value_clip",
    "reinforce_pp": "gamma",
    "webrl": f"{_BY_TURN} beta",
    "reinforce": _BY_TURN,
    "awr": f"{_BY_TURN} beta",
    "digirl": f"{_BY_TURN} top",
    "filtered_bc": f"{_BY_TURN} percentile",
    "a2c": _A2C,
    "wge": f"{_A2C} workflow_episodes replay_steps replay_episodes buffer_size",
}


def section_forms(section: str, config: Any, values: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the two forms in which a section may have been hashed. `values` are those that can change a result.

    A plug-in's parameter that has the name of one of our settings was hashed at our default, or not, by its hooks. A
    run's policy.batch_tokens was hashed as it was, or as the default.
    """
    if not dataclasses.is_dataclass(config):
        return [values, values]
    ours = next(
        kind for kind in type(config).__mro__ if "__dataclass_fields__" in vars(kind) and "_target" not in vars(kind)
    )
    defaults = defaults_of(ours)
    name = defaults.get("name") if section in ("env", "algo") else None
    always = f"{ALWAYS_HASHED.get(section, '')} {ALWAYS_HASHED.get(name or '', '')}".split()
    form = {key: value for key, value in values.items() if key in always or value != defaults.get(key, ...)}
    if name == "swe":
        form.pop("images", None)
    if name == "gymnasium" and form["winning_reward"] is None:  # which then meant the last reward
        form["winning_reward"] = form.pop("winning_last_reward", 1.0)
    if section == "policy":
        return [form | {"batch_tokens": size} for size in (vars(config)["batch_tokens"], 16384)]
    return [form | {key: values[key] for key in getattr(config, "own", ()) if key in values}, form]


def stage_ids(
    kind: str, forms: Mapping[str, list[dict[str, Any]]], args: Mapping[str, Any], parents: Mapping[str, list[str]]
) -> Iterator[tuple[str, str]]:
    """Yield each id that a stage may have had, with that of its family of runs. `parents` has format 1's ids."""
    facts = [{name: value for name, value in args.items() if not name.endswith("_folder")}, parents]
    has_two_forms = any(one != other for name, (one, other) in forms.items() if name != "policy")
    for of_policy, of_others in product(range(1 + (kind == "rl")), range(1 + has_two_forms)):
        chosen = {name: own[of_policy if name == "policy" else of_others] for name, own in forms.items()}
        hashed = {name: form for name, form in chosen.items() if form}
        family = _digest([hashed | {"train": hashed["train"] | {"updates": 0}}, *facts]) if kind == "rl" else ""
        yield f"{kind}-{_digest([hashed, *facts])}", family


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def spec_fields(data: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Spec`, from a job.json of any format."""
    if "families" in data:
        return data
    fields = {name: value for name, value in data.items() if name not in ("family", "resume_from")}
    return fields | {"families": [data["family"]] if "family" in data else []}


def origin_of(provenance: dict[str, Any], config: dict[str, dict[str, Any]], root: Path) -> Origin:
    """Build an `Origin` from format 1's hashes of the user's files, which hashed a module's bytes, comments and all."""
    out, versions = root.parent.parent.resolve(), dict[Dependency, str]()
    for name, version in provenance.get("files", {}).items():
        path = out / name
        if path.name.startswith("*"):
            versions[Dependency("listing", str(Path(name).parent), "", path.name)] = version
        elif path.suffix == ".py" and file_digest(path) == version:
            versions[Dependency("module", name)] = code_version(path.read_bytes())
        else:
            versions[Dependency("file", name)] = version

    values = [value for section in config.values() for value in section.values()]
    named = {re.split("[.:]", value)[0] for value in values if usercode.is_reference(value)}
    for top, version in provenance.get("modules", {}).items():
        folders = (root / "code" / str(provenance["snapshot"]) / usercode.COPIES, usercode.found.get(top, out))
        sources = next((code for folder in folders if _hash_of(code := _sources(top, folder)) == version), None)
        if top in named and sources is None:
            versions[Dependency("module", f"{top}.py", top, top)] = "unknown"
        for name, source in (sources or {}).items():
            if any(f"/{each}".endswith(f"/{name}") for each in provenance.get("copied", [name])):
                module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                versions[Dependency("module", name, top, module)] = code_version(source)
    return Origin.of(versions, provenance.get("behaviour", 1))


def _sources(top: str, folder: Path) -> dict[str, bytes]:
    return usercode.read_sources(top, folder, lambda other: other != "turnlab" and usercode.has(other, folder))


def _hash_of(sources: dict[str, bytes]) -> str:
    return digest(repr(sorted(sources.items())))


def results_fields(data: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a study's results, from a results.json of any format."""
    versions = {json.dumps(run.pop("versions", {})) for run in data["runs"] if run["status"] in ("done", "diverged")}
    data["runs"] = [{name: value for name, value in run.items() if name != "versions"} for run in data["runs"]]
    of_settings = [
        {"code": "settings", "message": each} if isinstance(each, str) else each for each in data.get("warnings", [])
    ]
    warnings = [each for each in (*data.pop("flags", []), *of_settings) if each["code"] != "stale_code"]
    for each in warnings:  # which named their test set only in their words
        if each["code"] == "task_overlap" and (
            named := re.search("the test set '(.*)' have the goal", each["message"])
        ):
            each["test_set"] = named[1]
    if not data.pop("accepted", None) and len(versions) > 1:
        message = "These runs are of several versions of the code, so none are compared. Run the study again."
        data |= {"comparisons": [], "primary": []}
        warnings.insert(0, {"code": "mixed_code", "message": message})
    return data | {"warnings": warnings}
