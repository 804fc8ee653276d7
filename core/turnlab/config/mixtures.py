"""Builds the parts of a mixture from keys such as `env.parts.NAME.weight`, each as its environment is built alone."""

import math
from collections import defaultdict
from collections.abc import Callable

from turnlab.config.keys import Settings, fields, layered, outside_mixture
from turnlab.envs import EnvConfig
from turnlab.envs.mix import OF_THE_WHOLE, PART_KEY, MixConfig, Part, blaming
from turnlab.errors import InputError

EXAMPLE = "env.parts.easy=corridor env.parts.hard=ladder env.parts.hard.weight=3"
KEYS_OF_THE_WHOLE = [f"env.{name}" for name in OF_THE_WHOLE]


def build_parts(settings: Settings, build: Callable[[Settings], EnvConfig]) -> dict[str, Part]:
    """Return a mixture's parts, sorted by name. `build` makes the environment of a run's settings.

    A key of `env` itself, such as env.max_steps, goes to each part that has that setting and does not set it.
    """
    by_name, rest = defaultdict[str, Settings](dict), {}
    for key, value in settings.items():
        if found := PART_KEY.fullmatch(key):
            by_name[found[1]][f"env.{found[2]}" if found[2] else "env"] = value
        else:
            rest[key] = value
    if not by_name or "env.parts" in settings:
        raise InputError(f"env=mix needs parts, each with a name and an environment, as in {EXAMPLE}.")
    if settings.get("env.task_seeds") is not None:
        raise InputError("env.task_seeds cannot name the tasks of a mixture. Use eval.tasks, or score one part alone.")
    parts = {}
    for name, own in sorted(by_name.items()):
        weight = _weight(name, own.pop("env.weight", 1))
        if not own.get("env") or own["env"] == MixConfig.name:
            named = ", ".join(each for each in sorted(by_name) if by_name[each].get("env") and each != name)
            raise InputError(
                f"the part '{name}' needs an environment that is no mixture, as in env.parts.{name}.name=corridor."
                + f" The other parts are: {named}." * bool(named)
            )
        with blaming(name):
            for key in own.keys() & KEYS_OF_THE_WHOLE:
                raise InputError(f"{key} is for the whole mixture, and not for one part.")
            env = build(layered(rest, own))
            if hasattr(env, "weight"):
                raise InputError(f"{env.name} has a setting `weight`, which is a part's share. Rename that setting.")
        parts[name] = Part(env, weight, frozenset(rest.keys() & fields("env", env).keys() - own.keys()))
    if not any(part.weight for part in parts.values()):
        raise InputError("every part of the mixture has a weight of 0. Give at least one a weight above 0.")
    return parts


def _weight(name: str, given: object) -> float:
    try:
        weight = float(str(given))
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise InputError(f"env.parts.{name}.weight must be a number from 0, not {given!r}.")
    return weight


def readers_of(key: str, mixture: MixConfig) -> list[tuple[str, EnvConfig]]:
    """List the parts' environments that get an `env` key, each with the key as that environment has it alone."""
    if found := PART_KEY.fullmatch(key):
        return [(outside_mixture(key), part.env) for name, part in mixture.parts.items() if name == found[1]]
    return [(key, part.env) for part in mixture.parts.values() if key in part.inherited]
