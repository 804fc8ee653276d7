"""Keeps one instance of each of the user's classes for a whole run, so that a method can remember earlier updates.

The instances are pickled whole into the checkpoint. With several processes, those of the first process count.
"""

import copy
import io
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from turnlab.errors import UPGRADE, InputError
from turnlab.plugins.signatures import bound, check_arguments, class_settings
from turnlab.plugins.usercode import located
from turnlab.runtime.world import World
from turnlab.settings import is_number

AFTER_UPDATE = "after_update"  # the hook that gets each update's metrics


class Memory:
    """The instances of the classes that one section names: the algorithm's, or the reward's."""

    def __init__(self, config: Any = None, classes: Mapping[str, type] | None = None) -> None:
        """Make an instance of each class, given by its `module:name`, with its settings from `config`."""
        self.instances = {name: _instance(config, name, kind) for name, kind in (classes or {}).items()}
        self._own = getattr(config, "own", ())
        self._first_settings = self._settings()

    def method(self, reference: str, name: str) -> Callable[..., Any]:
        """Return a function that calls a method of the current instance, which a resume replaces."""
        return lambda argument: getattr(self.instances[reference], name)(argument)

    def _settings(self) -> dict[tuple[str, str], Any]:
        values: dict[tuple[str, str], Any] = {
            (key, name): getattr(each, name, None) for key, each in self.instances.items() for name in self._own
        }
        return {key: float(value) if _is_scalar(value) else value for key, value in values.items()}

    def changed_settings(self, names: Collection[str]) -> dict[str, Any]:
        """Return the new value of each of these settings that an instance has assigned to since it was made."""
        settings = ((key, value) for key, value in self._settings().items() if key[1] in names)
        return {key[1]: value for key, value in settings if value != self._first_settings[key]}

    def after_update(self, metrics: Mapping[str, float], world: World) -> dict[str, float]:
        """Call the hook `after_update` in the first process, and return in all the metrics that it gives."""
        logged: dict[str, float] = {}
        for reference, instance in self.instances.items():
            if hook := getattr(instance, AFTER_UPDATE, None):
                result = world.broadcast(lambda: hook(dict(metrics)))
                if not (result is None or (isinstance(result, Mapping) and all(map(is_number, result.values())))):
                    raise InputError(f"after_update() of {reference} must return a dict of numbers, or nothing.")
                logged |= {f"algo/{name}": float(value) for name, value in (result or {}).items()}
        return logged

    def share(self, world: World) -> None:
        """Give every process a copy of the first process's instances."""
        if world.size > 1 and self.instances:
            state = world.broadcast(self.state_dict)
            if not world.is_main:
                self.load_state_dict(state)

    @contextmanager
    def read_only(self, references: Collection[str]) -> Iterator[None]:
        """Refuse any change to these instances within the block, in which each process sees different episodes."""
        before = {reference: self._pickled(reference) for reference in references}
        yield
        for reference in before:
            if self._pickled(reference) != before[reference]:
                raise InputError(
                    f"{reference} changed its attributes in episode_loss() or token_weights(), so its state would "
                    "depend on how a batch is split. Return the numbers from episode_loss() as metrics, and change "
                    f"the attributes in after_update(). {UPGRADE}"
                )

    def _pickled(self, reference: str) -> bytes:
        import cloudpickle  # unlike pickle, it takes the lambda of a defaultdict
        import torch

        try:
            torch.save(self.instances[reference], buffer := io.BytesIO(), pickle_module=cloudpickle)
        except Exception as error:
            raise InputError(
                f"the attributes of {reference} go into the checkpoint, and one cannot be pickled: {located(error)}. "
                f"Keep a client, a lock or an open file in a global of the module instead. {UPGRADE}"
            ) from error
        return buffer.getvalue()

    def state_dict(self) -> dict[str, Any]:
        """Return the pickled instances as tensors of bytes, which a checkpoint loads without running any code."""
        import torch

        return {key: torch.frombuffer(bytearray(self._pickled(key)), dtype=torch.uint8) for key in self.instances}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        import torch

        def to_own_device(storage: Any, device: str) -> Any:
            return storage.cuda() if device.startswith("cuda") else storage

        for reference, saved in state.items():
            pickled = io.BytesIO(saved.numpy().tobytes())
            self.instances[reference] = torch.load(pickled, to_own_device, weights_only=False)


def _is_scalar(value: Any) -> bool:
    """Say whether a value is one number of NumPy or torch."""
    return getattr(value, "ndim", None) == 0


def _instance(config: Any, reference: str, kind: type) -> Any:
    """Make an instance. It gets its own copy of any container on the class, which pickling would otherwise miss."""
    try:
        instance = bound(config, kind)()
    except Exception as error:
        raise InputError(f"making an instance of {reference} failed: {located(error)}") from error
    if hook := getattr(instance, AFTER_UPDATE, None):
        check_arguments(f"after_update() of {reference}", hook, ("metrics",))
    for name in class_settings(kind, config.own):
        object.__setattr__(instance, name, getattr(config, name))
    for name in dir(kind) if hasattr(instance, "__dict__") else ():
        if not name.startswith("__") and isinstance(value := getattr(kind, name, None), dict | list | set):
            vars(instance).setdefault(name, copy.deepcopy(value))
    return instance
