"""The scalars in TensorBoard's event files."""

from collections import defaultdict
from pathlib import Path

from turnlab.errors import InputError

_FRAME = 16  # bytes around each record: its length, and two checksums


def event_files(path: Path) -> list[Path]:
    """Return the path itself if it is an event file, or else those at any depth in it."""
    files = sorted(path.rglob("*tfevents*")) if path.is_dir() else [path]
    return [file for file in files if "tfevents" in file.name and not file.name.startswith(".") and file.is_file()]


def read_events(path: Path) -> tuple[dict[str, list[tuple[float, float, float]]], bool]:
    """Return the step, value and time of each tag's scalars, and whether the file stops in the middle of a record."""
    # TensorBoard's accumulators keep a sample of the points, and hide where a file stops. Its loader does neither.
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    scalars, used = defaultdict(list), 0
    with path.open("rb") as file:
        for record in RawEventFileLoader(str(path.absolute())).Load():
            used += _FRAME + len(record)
            event = Event.FromString(record)
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars[value.tag].append((event.step, value.simple_value, event.wall_time))
                elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                    number = make_ndarray(value.tensor)  # TensorFlow 2 writes scalars so
                    if number.dtype.kind in "fiu":
                        scalars[value.tag].append((event.step, float(number), event.wall_time))
        file.seek(used)
        rest = file.read()
    # The loader stops as quietly at a damaged record as at an unfinished one, but only damage hides later scores.
    length = int.from_bytes(rest[:8], "little")
    if len(rest.rstrip(b"\0")) > _FRAME and not len(rest) < _FRAME + length < 2**31:
        raise InputError(f"{path} is damaged at byte {used}, and cannot be read as TensorBoard's events from there.")
    return dict(scalars), bool(rest)
