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
from turnlab.settings import check_value, meaning_of, setting

PLAIN = (bool, int, float, str)


def config_class(
    base: type, naming: str, reference: str, target: Callable[..., Any], with_attributes: bool = False
) -> type:
    """Return a subclass of the config `base` with the settings of `target`, and `reference` in its field `naming`.

    Settings are a class's parameters, or a function's after its first; `bound` passes them on. A parameter with the
    name of a setting of `base` is that setting, with the user's default. So is a class attribute, if `with_attributes`.
    """
    if not callable(target):
        raise InputError(f"{reference} is neither a class nor a function.")
    builtin = {each.name: each for each in dataclasses.fields(base)}
    reserved = {naming, "name", "split", "task_seeds"} & builtin.keys()
    attributes = class_settings(target, builtin.keys() - reserved) if with_attributes else {}
    parameters = _settings_of(target)
    others = getattr(base, "own", ())  # the settings of the user's other parts
    namespace = {"_target": staticmethod(target), "own": (*others, *(each.name for each in parameters), *attributes)}
    fields: list[Any] = [(naming, str, reference)]
    for name, value in attributes.items():
        _require_same_setting(builtin[name], type(value), value, f"the attribute `{name}` of {reference}")
        fields.append((name, builtin[name].type, setting(value, **builtin[name].metadata)))
    for parameter in parameters:
        name, what = parameter.name, f"the setting `{parameter.name}` of {reference}"
        if name in reserved or (name not in builtin and (hasattr(base, name) or name in namespace)):
            raise name_clash(what, "turnlab uses that name for something else.")
        default, declared_rules = _default_and_rules(target, parameter, what)
        annotation = parameter.annotation
        if annotation is parameter.empty and default is None:
            annotation = builtin[name].type if name in builtin else str
        elif annotation is parameter.empty:
            annotation = type(default)
        kind, rules = _type_and_choices(target, annotation, default, what)
        if name in builtin:
            if name in others and builtin[name].default != default:
                raise InputError(f"{what} has a different default in another of your classes or functions. Rename one.")
            _require_same_setting(builtin[name], kind, default, what)
            rules = dict(builtin[name].metadata) | rules
        fields.append((name, kind, setting(default, **rules | declared_rules)))
    return dataclasses.make_dataclass(reference.rpartition(":")[2], fields, bases=(base,), namespace=namespace)


def check_arguments(name: str, function: Callable[..., Any], arguments: tuple[str, ...]) -> None:
    """Refuse a hook that is async, or that cannot be called with these arguments."""
    if inspect.iscoroutinefunction(function):
        raise InputError(f"{name} cannot be async. Define it with a plain def.")
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise InputError(
            f"{name} is called with ({', '.join(arguments)}), but takes {signature}. A class's settings are parameters "
            "of its __init__."
        ) from error


def name_clash(what: str, cause: str) -> InputError:
    """Return the error for a name in the user's code that turnlab already uses."""
    return InputError(f"{what} needs another name: {cause} Rename it. {UPGRADE}")


def _require_same_setting(builtin: dataclasses.Field[Any], kind: Any, default: Any, what: str) -> None:
    """Refuse a user's setting whose type or default does not fit turnlab's setting of the same name."""
    allowed = _alternatives(builtin.type) | ({int} if float in _alternatives(builtin.type) else set())
    needed = _alternatives(kind) if default is None else _alternatives(kind) - {types.NoneType}
    if not needed <= allowed:
        wanted = getattr(builtin.type, "__name__", builtin.type)
        raise name_clash(what, f"turnlab has a setting of that name, whose type is {wanted}.")
    try:
        check_value(builtin.name, default, builtin.metadata)
    except InputError as error:
        raise name_clash(what, f"turnlab has a setting of that name, which refuses your default: {error}") from error


def _alternatives(kind: Any) -> set[Any]:
    """Return the types that a union joins, or else the type itself."""
    return set(typing.get_args(kind)) if typing.get_origin(kind) in (typing.Union, types.UnionType) else {kind}


def class_settings(target: Any, names: Collection[str]) -> dict[str, Any]:
    """Return the value of each of `names` that a class has as a plain attribute, and not as a parameter."""
    if not inspect.isclass(target):
        return {}
    parameters = inspect.signature(target).parameters
    values = {name: getattr(target, name, ...) for name in sorted(names) if name not in parameters}
    return {name: value for name, value in values.items() if isinstance(value, (*PLAIN, type(None)))}


def _settings_of(target: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters that become settings: all of a class's, and a function's after its first."""
    parameters = list(inspect.signature(target).parameters.values())[0 if inspect.isclass(target) else 1 :]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each for each in named if not is_group(each)]


def is_group(parameter: inspect.Parameter) -> bool:
    """Say whether a parameter is a reward function's `group` argument. With a default, it is a setting instead."""
    return parameter.name == "group" and parameter.default is parameter.empty


def own_settings(config: Any) -> dict[str, Any]:
    """Return the values of the user's parameters, by their names."""
    return {name: copy.copy(getattr(config, name)) for name in config.own}


def bound(config: Any, target: Any = None) -> Any:
    """Return the user's class or function with its settings filled in. `target` picks among an algorithm's parts."""
    values = own_settings(config)
    if target:
        values = {each.name: values[each.name] for each in _settings_of(target)}
    return partial(target or config._target, **values)


def _default_and_rules(target: Any, parameter: inspect.Parameter, what: str) -> tuple[Any, dict[str, Any]]:
    """Return a parameter's default, and its meaning and limits if it is a dataclass field made by `setting`."""
    if parameter.default is parameter.empty:
        raise InputError(f"{what} needs a default.")
    if not (field := getattr(target, "__dataclass_fields__", {}).get(parameter.name)):
        return parameter.default, {}
    default = parameter.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    rules = dict(field.metadata) if "meaning" in field.metadata else {}
    return default, rules | {"meaning": meaning_of(target, parameter.name)}


def _type_and_choices(target: Any, annotation: Any, default: Any, what: str) -> tuple[Any, dict[str, Any]]:
    """Return the type of the setting for an annotation, and the rule `choices` if that is a Literal."""
    try:  # one at a time, since the others may name what only a type checker imports
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        kind = typing.get_type_hints(holder, vars(inspect.getmodule(target)))["it"]
    except NameError as error:
        raise InputError(f"{what} has a type that cannot be found: {error}.") from error
    is_optional = default is None or types.NoneType in _alternatives(kind)
    core, *others = _alternatives(kind) - {types.NoneType} or {kind}
    rules = {}
    if typing.get_origin(core) is Literal:
        core, rules = type(typing.get_args(core)[0]), {"choices": typing.get_args(core)}
    if others or core not in (*PLAIN, list, *(list[each] for each in PLAIN)):  # type: ignore[valid-type]
        raise InputError(f"{what} must be a bool, int, float, str, Literal or list of these, not {kind}.")
    return (core | None if is_optional else core), rules
