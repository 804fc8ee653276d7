"""A user's code as a whole algorithm, `algo=module:name`, or as one part of any, such as `algo.loss=module:name`."""

import dataclasses
import difflib
import inspect
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from turnlab.algorithms.base import AlgoConfig, Algorithm
from turnlab.algorithms.composed import PARTS, Composed, ComposedWithKL
from turnlab.algorithms.custom import hooks
from turnlab.algorithms.grpo import GRPO
from turnlab.errors import UPGRADE, InputError, removal_message
from turnlab.plugins.memory import AFTER_UPDATE, Memory
from turnlab.plugins.signatures import bound, check_arguments, config_class, name_clash
from turnlab.plugins.usercode import is_reference
from turnlab.settings import check, defaults_of

HOOKS: dict[str, type[hooks.Hook]] = {  # by the name of the user's method
    "advantages": hooks.ReturnsHook,
    "turn_advantages": hooks.TurnsHook,
    "episode_loss": hooks.LossHook,
    "token_weights": hooks.WeightsHook,
}
CALLED = (*HOOKS, AFTER_UPDATE)
# A run is set up from these settings, so a user's class cannot change them later. It may change any other.
FIXED = {*PARTS, "temperature", "group_size", "epochs", "minibatches", "minibatch_turns", "critic", "critic_lr"}
FIXED |= {"max_grad_norm", "adam_beta1", "adam_beta2", "adam_weight_decay"}


class Source(NamedTuple):
    """The user's code that supplies one part."""

    reference: str  # module:name
    target: Any  # a class with the method, or a function with the method's arguments
    method: str

    @property
    def name(self) -> str:
        return f"{self.method}() of {self.reference}" if inspect.isclass(self.target) else self.reference


def own_algorithm(reference: str, target: Any) -> type:
    """Make the config class for `algo=module:name`. Any part that the user's code has no hook for is GRPO's."""
    _refuse_removed_loss(reference, target)
    sources = _sources_by_part(reference, target, "advantages")
    if not sources and not hasattr(target, AFTER_UPDATE):
        raise InputError(
            f"{reference} is not an algorithm: it must be a function, or a class with advantages(), "
            "turn_advantages(), episode_loss() or after_update()."
        )
    return _config_class(GRPO, "name", reference, target, sources)


def own_part(part: str, reference: str, target: Any, preset: type = GRPO) -> type:
    """Make the config class for `preset` with one part replaced by the user's code."""
    if part == "loss":
        _refuse_removed_loss(reference, target)
    methods = [name for name, hook in HOOKS.items() if hook.part == part]
    as_function = "turn_advantages" if part == "advantage" and _takes_groups(target) else methods[0]
    if not (source := _sources_by_part(reference, target, as_function).get(part)):
        raise InputError(f"algo.{part}={reference} must be a function, or a class with {'() or '.join(methods)}().")
    return _config_class(preset, part, reference, target, {part: source})


def _refuse_removed_loss(reference: str, target: Any) -> None:
    """Refuse a class whose only loss is `loss()`, since it would be trained with the built-in loss."""
    if callable(getattr(target, "loss", None)) and not hasattr(target, "episode_loss"):
        raise InputError(f"{reference} has a method loss(). {removal_message('hook', 'loss')}")


def _takes_groups(target: Any) -> bool:
    return inspect.isfunction(target) and list(inspect.signature(target).parameters)[:1] == ["groups"]


def _sources_by_part(reference: str, target: Any, as_function: str) -> dict[str, Source]:
    """Return the user's hook for each part that `target` supplies. A plain function is the hook `as_function`."""
    if not inspect.isclass(target):
        return {HOOKS[as_function].part: Source(reference, target, as_function)}
    methods = [method for method in HOOKS if callable(getattr(target, method, None))]
    if "advantages" in methods and "turn_advantages" in methods:
        raise InputError(
            f"{reference} has both advantages() and turn_advantages(). Keep one, or start a helper's name with an "
            f"underscore. {UPGRADE}"
        )
    return {HOOKS[method].part: Source(reference, target, method) for method in methods}


def _config_class(preset: Any, key: str, reference: str, target: Any, sources: dict[str, Source]) -> type:
    targets = getattr(preset, "_targets", {}) | {reference: target}
    namespace = {"_sources": getattr(preset, "_sources", {}) | sources, "_targets": targets}
    base = type(preset.__name__, (preset, UserParts), namespace)
    return config_class(base, key, reference, target, with_attributes=True)


class UserParts(Composed):
    """A mixin that replaces some of a preset's parts by the user's hooks."""

    _sources: ClassVar[dict[str, Source]]  # by part
    _targets: ClassVar[dict[str, Any]]  # the user's classes and functions, by `module:name`
    _dry_run_warnings: ClassVar[list[str]] = []

    def _built_in(self, part: str) -> str | None:
        return None if part in self._sources else super()._built_in(part)

    def build(self) -> Algorithm:
        return self._with_memory(self._new_memory())

    def _new_memory(self) -> Memory:
        return Memory(self, {name: kind for name, kind in self._targets.items() if inspect.isclass(kind)})

    def _hooks(self, memory: Memory) -> dict[str, hooks.Hook]:
        """Return the user's hooks by part. Those of one class share its instance in `memory`."""
        made = {}
        for part, source in self._sources.items():
            is_class = source.reference in memory.instances
            function = memory.method(source.reference, source.method) if is_class else bound(self, source.target)
            made[part] = HOOKS[source.method](source.name, function)
        return made

    def _with_memory(self, memory: Memory) -> Algorithm:
        by_episode = {source.reference for part, source in self._sources.items() if part != "advantage"}
        read_only = tuple(name for name in memory.instances if name in by_episode)
        return dataclasses.replace(self._compose(self._hooks(memory)), memory=memory, read_only=read_only)

    def _adapted(self, algorithm: Algorithm) -> tuple[AlgoConfig, Algorithm]:
        """Follow the user's classes where they have assigned to one of turnlab's settings, such as `self.kl`."""
        changed = algorithm.memory.changed_settings(defaults_of(ComposedWithKL))
        for name in sorted(changed.keys() & FIXED):
            raise InputError(f"your algorithm changed self.{name}, but algo.{name} is fixed for a whole run.")
        check(config := dataclasses.replace(self, **changed), "algo")
        return config, config._with_memory(algorithm.memory)

    def _remembers(self) -> bool:
        """Say whether a class may change its attributes, by trying its hooks on made-up episodes."""
        with suppress(Exception):
            memory = self._new_memory()
            with memory.read_only(memory.instances):
                for hook in self._hooks(memory).values():
                    hook.try_on_made_up_episodes()
            return False
        return True

    def resolve(self, episode_tokens: int) -> None:
        for part in (PARTS.keys() & set(self.own)) - self._sources.keys():
            if (default := getattr(type(self), part)) not in PARTS[part] and not is_reference(default):
                raise name_clash(f"your setting `{part}`", f"algo.{part} chooses a part, and '{default}' names none.")
        super().resolve(episode_tokens)
        source = self._sources.get("advantage")
        if self.group_size == 1 and source and source.method == "advantages":
            raise InputError(f"algo.group_size must be at least 2, not 1: {source.name} compares a group's returns.")
        if "_dry_run_warnings" not in vars(type(self)):  # once for each class, however many arms use it
            memory = self._new_memory()  # a run makes its own, which never sees the made-up episodes
            self._check_signatures(memory)
            warnings = [hook.dry_run() for hook in self._hooks(memory).values()]
            type(self)._dry_run_warnings = list(filter(None, warnings))

    def _check_signatures(self, memory: Memory) -> None:
        for source in self._sources.values():
            instance = memory.instances.get(source.reference)
            function = bound(self, source.target) if instance is None else getattr(instance, source.method)
            check_arguments(source.name, function, HOOKS[source.method].arguments)
        for reference, target in self._targets.items():
            missing_hooks = [name for name in CALLED if not hasattr(target, name)]
            for name in _uncalled_methods(target):
                if meant := difflib.get_close_matches(name, missing_hooks, 1, 0.85):  # it would silently not run
                    raise InputError(
                        f"turnlab never calls {name}() of {reference}. Rename it to {meant[0]}(), or, if it is "
                        "no hook, start its name with an underscore."
                    )

    def unread_keys(self) -> dict[str, str]:
        unread = super().unread_keys()
        for part, source in self._sources.items():
            if getattr(self, part) != source.reference:
                unread[part] = f"{source.name} takes its place"
            for key in ("clip_low", "clip_high") if part == "loss" else ():
                unread[key] = f"{source.name} replaces the clipped loss. To use it, give the class a parameter `{key}`"
        return {key: reason for key, reason in unread.items() if key not in self.own}

    def warnings(self) -> list[str]:
        warnings = list(self._dry_run_warnings)
        for source in self._sources.values():
            if source.method == "advantages" and _takes_groups(source.target):
                warnings.append(f"{source.name} gets a group's returns. For episodes, give it as algo.advantage.")
        for reference, target in self._targets.items():
            if uncalled := _uncalled_methods(target):
                names, called = "(), ".join(uncalled), "(), ".join(CALLED)
                warnings.append(f"turnlab never calls {names}() of {reference}. It calls only {called}().")
        return warnings


def _uncalled_methods(target: Any) -> list[str]:
    """Return the public methods of a user's class that are not hooks, and that its source files never mention."""
    methods, text = [], ""
    for kind in getattr(target, "__mro__", ()):
        file = getattr(inspect.getmodule(kind), "__file__", None)
        if file and "-packages" not in file:  # an installed base class is not the user's
            text += Path(file).read_text(encoding="utf-8", errors="replace")
            methods += [name for name, value in vars(kind).items() if inspect.isroutine(value) and name[0] != "_"]
    called = re.findall(rf"\b(?:self|cls|super\(\)|{target.__name__})\.(\w+)", text) if methods else []
    return [name for name in dict.fromkeys(methods) if name not in CALLED and name not in called]
