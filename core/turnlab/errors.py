"""The error for bad input, and the phrases that such errors share."""

import difflib
import importlib.util
import shlex
import sys
from collections.abc import Iterable
from urllib.parse import urlsplit

# Names that the docs of a release showed and that are gone. Their users are sent to the upgrade step.
UPGRADE = 'See "Removed" in CHANGELOG.md for the upgrade step.'
_SCALE = "The shipped studies no longer have that scale."
_ONE_RULE = "docs/store.md says what happens after an edit, and `turnlab accept` records that one changes no result."

REMOVED = {  # by what the name was, as `settings.unknown` calls it, and the name
    ("scale", "quests"): _SCALE,
    ("scale", "shop"): _SCALE,
    ("scale", "first"): _SCALE,
    ("entry", "formerly"): "A scale no longer records its earlier name, so delete that line.",
    ("hook", "loss"): "turnlab no longer calls loss(). Write it as episode_loss(tokens).",
    ("key", "code"): f"Stages no longer run on an earlier snapshot. {_ONE_RULE}",
    ("accept", "mixed_code"): f"A report no longer holds two versions of the code. {_ONE_RULE}",
}


class InputError(Exception):
    """Something the user gave is wrong. The command line prints the message and exits with status 2."""


def unknown(what: str, given: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is, or the news of its removal."""
    names = [str(name) for name in valid]
    typed = str(given).lower()

    def likeness(name: str) -> float:
        whole = difflib.SequenceMatcher(None, typed, name.lower()).ratio()
        return whole + (name.lower().rpartition(".")[2] == typed.rpartition(".")[2])  # `lr` for `algo.lr`

    message = f"unknown {what} '{given}'."
    if notice := removal_notice(what, given):
        message += f" {notice}"
    elif names:
        message += f" Did you mean '{max(names, key=likeness)}'?"
    if 1 < len(names) <= 12:
        message += f" Valid: {', '.join(names)}."
    return InputError(message)


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def pip_install() -> str:
    """The command for this environment."""
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install" if importlib.util.find_spec("pip") else f"UV_PYTHON={python} uv pip install"


def needs_extra(extra: str) -> str:
    """turnlab is installed already, so the command fetches only what the extra adds."""
    return f"needs an extra: {pip_install()} 'turnlab[{extra}]'."


def require_plain_url(key: str, url: str, advice: str = "") -> None:
    """No message repeats it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{key} is not an address.") from error
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"{key} must start with http:// or https://.")
    if "@" in parts.netloc or parts.query:
        raise InputError(f"{key} is stored, so it may hold no password or query.{advice}")


def removal_notice(what: str, name: object) -> str | None:
    """Return the sentences that explain a removed name, or None for any other name."""
    reason = REMOVED.get((what, str(name)))
    return f"{reason} {UPGRADE}" if reason else None
