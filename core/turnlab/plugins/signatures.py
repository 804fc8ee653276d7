"""Turns the parameters of a user's class or function into typed settings."""

import copy
import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Literal

from turnlab.errors import UPGRADE, InputError
from turnlab.settings import check_value, setting

PLAIN = (bool, int, float, str)


def config_class(
    base: type, naming: str, reference: str, target: Callable[..., Any], with_attributes: bool = False
) -> type:
    """Make a subclass of the config `base`, whose field `naming` is `reference`, with the settings of `target`.

    Those are a class's parameters, or a function's after its first. `bound` passes them on. A parameter that has the
    name of a setting of `base` is that setting, with the user's default. So is a class attribute, if `with_attributes`.
    """
    if not callable(target):
        raise InputError(f"{reference} is neither a class nor a function.")
    ours = {each.name: each for each in dataclasses.fields(base)}
    reserved = {naming, "name", "split", "task_seeds"} & ours.keys()
    attributes = class_settings(target, ours.keys() - reserved) if with_attributes else {}
    parameters = _settings_of(target)
    others = getattr(base, "own", ())  # of the user's other parts
    namespace = {"_target": staticmethod(target), "own": (*others, *(each.name for each in parameters), *attributes)}
    fields: list[Any] = [(naming, str, reference)]
    for name, value in attributes.items():
        _require_same_setting(ours[name], type(value), value, f"the attribute `{name}` of {reference}")
        fields.append((name, ours[name].type, setting(value, **ours[name].metadata)))
    for parameter in parameters:
        name, what = parameter.name, f"the setting `{parameter.name}` of {reference}"
        if name in reserved or (name not in ours and (hasattr(base, name) or name in namespace)):
            raise name_clash(what, "turnlab uses that name for something else.")
        default, annotation = _default(target, parameter, what), parameter.annotation
        if name in ours and default is None and annotation is parameter.empty:
            annotation = ours[name].type
        kind, rules = _type(target, annotation, default, what)
        if name in ours:
            if name in others and ours[name].default != default:
                raise InputError(f"{what} has another default than the same setting of your other part. Rename one.")
            _require_same_setting(ours[name], kind, default, what)
            rules = dict(ours[name].metadata) | rules
        if isinstance(default, list):
            fields.append((name, kind, dataclasses.field(default_factory=partial(copy.copy, default), metadata=rules)))
        else:
            fields.append((name, kind, setting(default, **rules)))
    return dataclasses.make_dataclass(reference.rpartition(":")[2], fields, bases=(base,), namespace=namespace)


def name_clash(what: str, cause: str) -> InputError:
    """Return the error for a name of the user's that turnlab has for another thing."""
    return InputError(f"{what} needs another name: {cause} Rename it. {UPGRADE}")


def _require_same_setting(ours: dataclasses.Field[Any], kind: Any, default: Any, what: str) -> None:
    """Refuse a user's setting whose type or default cannot be that of our setting of the same name."""
    allowed = _alternatives(ours.type) | ({int} if float in _alternatives(ours.type) else set())
    needed = _alternatives(kind) if default is None else _alternatives(kind) - {types.NoneType}
    if not needed <= allowed:
        wanted = getattr(ours.type, "__name__", ours.type)
        raise name_clash(what, f"turnlab has a setting of that name, whose type is {wanted}.")
    try:
        check_value(ours.name, default, ours.metadata)
    except InputError as error:
        raise name_clash(what, f"turnlab has a setting of that name, which refuses your default: {error}") from error


def _alternatives(kind: Any) -> set[Any]:
    """Return the types that a union joins, or else the type itself."""
    return set(typing.get_args(kind)) if typing.get_origin(kind) in (typing.Union, types.UnionType) else {kind}


def class_settings(target: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of the names that a class has as plain attributes, and not as parameters."""
    if not inspect.isclass(target):
        return {}
    values = {
        name: getattr(target, name, ...) for name in sorted(set(names) - inspect.signature(target).parameters.keys())
    }
    return {name: value for name, value in values.items() if isinstance(value, (*PLAIN, type(None)))}


def _settings_of(target: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(target).parameters.values())[not inspect.isclass(target) :]
    parameters = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each for each in parameters if not is_group(each)]


def is_group(parameter: inspect.Parameter) -> bool:
    """A reward function's second argument. With a default, it would be a setting."""
    return parameter.name == "group" and parameter.default is parameter.empty


def own_settings(config: Any) -> dict[str, Any]:
    """The values of the user's parameters, by their names."""
    return {name: copy.copy(getattr(config, name)) for name in config.own}


def bound(config: Any, target: Any = None) -> Any:
    """The user's class or function, with its settings filled in. An algorithm may have several, and names which."""
    values = own_settings(config)
    if target:
        values = {each.name: values[each.name] for each in _settings_of(target)}
    return partial(target or config._target, **values)


def _default(target: Any, parameter: inspect.Parameter, what: str) -> Any:
    declared = getattr(target, "__dataclass_fields__", {}).get(parameter.name)
    if declared and declared.default_factory is not dataclasses.MISSING:
        return declared.default_factory()
    if parameter.default is parameter.empty:
        raise InputError(f"{what} needs a default.")
    return parameter.default


def _type(target: Any, annotation: Any, default: Any, what: str) -> tuple[Any, dict[str, Any]]:
    if annotation is inspect.Parameter.empty:
        annotation = str if default is None else type(default)
    try:  # one at a time, since the others may name what only a type checker imports
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        kind = typing.get_type_hints(holder, vars(inspect.getmodule(target)))["it"]
    except NameError as error:
        raise InputError(f"{what} has a type that cannot be found: {error}.") from error
    union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    core, *others = [part for part in typing.get_args(kind) if part is not type(None)] if union else [kind]
    rules = {}
    if typing.get_origin(core) is Literal:
        core, rules = type(typing.get_args(core)[0]), {"choices": typing.get_args(core)}
    if others or core not in (*PLAIN, list, *(list[each] for each in PLAIN)):  # type: ignore[valid-type]
        raise InputError(f"{what} must be a bool, int, float, str, Literal or list of these, not {kind}.")
    return (core | None if union or default is None else core), rules
