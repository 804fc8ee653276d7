"""A user's code as a whole algorithm, `algo=module:name`, or as one part of any, such as `algo.loss=module:name`."""

import difflib
import inspect
import re
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from turnlab.algorithms.composed import CLIP, PARTS, Composed
from turnlab.algorithms.custom import hooks
from turnlab.algorithms.custom.dry_run import try_hooks
from turnlab.algorithms.grpo import GRPO
from turnlab.errors import UPGRADE, InputError, removal_notice
from turnlab.plugins.signatures import bound, class_settings, config_class, name_clash
from turnlab.plugins.usercode import is_reference, located


class Form(NamedTuple):
    part: str
    arguments: tuple[str, ...]
    adapter: Any


HOOKS = {  # by the name of the method
    "advantages": Form("advantage", ("returns",), hooks.FromReturns),
    "turn_advantages": Form("advantage", ("groups",), hooks.FromEpisodes),
    "episode_loss": Form("loss", ("tokens",), hooks.OfEpisodes),
    "token_weights": Form("average", ("episode",), hooks.OwnWeights),
}


class Source(NamedTuple):
    reference: str
    target: Any  # a class with that method, or a function of its form
    method: str

    @property
    def name(self) -> str:
        return f"{self.method}() of {self.reference}" if inspect.isclass(self.target) else self.reference


def own_algorithm(reference: str, target: Any) -> type:
    """What it has no hook for is GRPO's."""
    _refuse_removed_loss(reference, target)
    sources = _sources(reference, target, "advantages")
    if not sources:
        raise InputError(
            f"{reference} is not an algorithm: it must be a function, or a class with advantages(), turn_advantages() "
            "or episode_loss()."
        )
    return _with(GRPO, "name", reference, target, sources)


def own_part(part: str, reference: str, target: Any, preset: type = GRPO) -> type:
    if part == "loss":
        _refuse_removed_loss(reference, target)
    advantage = "turn_advantages" if _first_parameter(target) == "groups" else "advantages"
    forms = {"advantage": advantage, "loss": "episode_loss", "average": "token_weights"}
    if not (source := _sources(reference, target, forms[part]).get(part)):
        methods = " or ".join(f"{name}()" for name, form in HOOKS.items() if form.part == part)
        raise InputError(f"algo.{part}={reference} must be a function, or a class with {methods}.")
    return _with(preset, part, reference, target, {part: source})


def _refuse_removed_loss(reference: str, target: Any) -> None:
    """Refuse a class whose only loss is `loss()`, since it would be trained with the built-in loss."""
    if callable(getattr(target, "loss", None)) and not hasattr(target, "episode_loss"):
        raise InputError(f"{reference} has a method loss(). {removal_notice('hook', 'loss')}")


def _first_parameter(target: Any) -> str | None:
    return next(iter(inspect.signature(target).parameters), None) if inspect.isfunction(target) else None


def _sources(reference: str, target: Any, as_function: str) -> dict[str, Source]:
    """By part."""
    if not inspect.isclass(target):
        return {HOOKS[as_function].part: Source(reference, target, as_function)}
    sources: dict[str, Source] = {}
    for method in (method for method in HOOKS if callable(getattr(target, method, None))):
        part = HOOKS[method].part
        if part in sources:
            raise InputError(
                f"{reference} has both {sources[part].method}() and {method}(). Keep one, or start a helper's name "
                f"with an underscore. {UPGRADE}"
            )
        sources[part] = Source(reference, target, method)
    return sources


def _with(preset: Any, naming: str, reference: str, target: Any, sources: dict[str, Source]) -> type:
    bases = (preset,) if issubclass(preset, OwnParts) else (OwnParts, preset)
    base = type(preset.__name__, bases, {"_sources": getattr(preset, "_sources", {}) | sources})
    return config_class(base, naming, reference, target, with_attributes=True)


class OwnParts:
    """Mixed into a preset, whose parts it replaces by the user's."""

    _sources: ClassVar[dict[str, Source]]
    _raised: ClassVar[list[str]] = []  # by its hooks, on made-up episodes

    def _own(self: Any, part: str) -> Any:
        """A class gets a new instance for each call, so that a resumed run cannot differ by what one had kept."""
        source = self._sources[part]
        return HOOKS[source.method].adapter(source.name, lambda *given: self._hook(source)(*given))

    def _hook(self: Any, source: Source) -> Any:
        if not inspect.isclass(source.target):
            return bound(self, source.target)
        instance = bound(self, source.target)()
        for name in class_settings(source.target, self.own):
            object.__setattr__(instance, name, getattr(self, name))
        return getattr(instance, source.method)

    def _built_in(self, part: str) -> str | None:
        return None if part in self._sources else str(getattr(self, part))

    def _advantage(self: Any) -> Any:
        return self._own("advantage") if "advantage" in self._sources else Composed._advantage(self)

    def _loss(self: Any) -> Any:
        return self._own("loss") if "loss" in self._sources else Composed._loss(self)

    def _average(self: Any) -> Any:
        return self._own("average") if "average" in self._sources else Composed._average(self)

    def _has(self, method: str) -> Source | None:
        return next((source for source in self._sources.values() if source.method == method), None)

    def resolve(self: Any, episode_tokens: int) -> None:
        for part in PARTS.keys() & set(self.own) - self._sources.keys():
            if (default := getattr(type(self), part)) not in PARTS[part] and not is_reference(default):
                raise name_clash(f"your setting `{part}`", f"algo.{part} chooses a part, and '{default}' is none.")
        Composed.resolve(self, episode_tokens)
        if self.group_size == 1 and (source := self._has("advantages")):
            raise InputError(f"algo.group_size must be at least 2, not 1: {source.name} compares a group's returns.")
        if "_raised" not in vars(type(self)):
            type(self)._raised = self._try()

    def _try(self: Any) -> list[str]:
        for source in self._sources.values():
            try:
                hook = self._hook(source)
            except Exception as error:
                raise InputError(f"making {source.reference} failed: {located(error)}") from error
            hooks.require_arguments(source.name, hook, HOOKS[source.method].arguments)
            for name in _never_called(source.target) if inspect.isclass(source.target) else ():
                lacking = [each for each in HOOKS if not hasattr(source.target, each)]
                if meant := difflib.get_close_matches(name, lacking, 1, 0.85):  # the built-in part would run instead
                    raise InputError(
                        f"turnlab never calls {name}() of {source.reference}. Rename it to {meant[0]}(), or, if it is "
                        "no hook, start its name with an underscore."
                    )
        return try_hooks(self.build())

    def unread_keys(self: Any) -> dict[str, str]:
        unread = Composed.unread_keys(self)
        for part, source in self._sources.items():
            if getattr(self, part) != source.reference:
                unread[part] = f"{source.name} takes its place"
            if part == "loss":
                for key in CLIP:
                    unread[key] = f"{source.name} replaces GRPO's. To use it there, give the class a parameter `{key}`"
        return {key: reason for key, reason in unread.items() if key not in self.own}

    def remarks(self: Any) -> list[str]:
        said = list(self._raised)
        for source in self._sources.values():
            if source.method == "advantages" and _first_parameter(source.target) == "groups":
                said.append(f"{source.name} gets a group's returns. For episodes, give it as algo.advantage.")
        for reference, kind in {source.reference: source.target for source in self._sources.values()}.items():
            if inspect.isclass(kind) and (unused := _never_called(kind)):
                names, called = (", ".join(f"{name}()" for name in each) for each in (unused, HOOKS))
                said.append(f"turnlab never calls {names} of {reference}. It calls only {called}.")
        return said


def _users_classes(kind: type) -> list[type]:
    return [
        each for each in kind.__mro__ if "-packages" not in getattr(inspect.getmodule(each), "__file__", "-packages")
    ]


def _called_by_itself(kind: type) -> set[str]:
    """The attributes of the class that its own modules mention."""
    files = (Path(inspect.getfile(each)) for each in _users_classes(kind))
    text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
    return set(re.findall(rf"\b(?:self|cls|super\(\)|{kind.__name__})\.(\w+)", text))


def _never_called(kind: type) -> list[str]:
    methods = (name for each in _users_classes(kind) for name, value in vars(each).items() if inspect.isroutine(value))
    known = {*HOOKS, *_called_by_itself(kind)}
    return [name for name in dict.fromkeys(methods) if not name.startswith("_") and name not in known]
