"""The error for bad input, and the phrases that its messages share."""

import difflib
import importlib.util
import shlex
import sys
from collections.abc import Iterable
from urllib.parse import urlsplit

MIN_SIMILARITY = 0.6  # as difflib measures it, for a name to be suggested
MAX_VALID_SHOWN = 12
UPGRADE = 'See "Removed" in CHANGELOG.md for the upgrade step.'
_AFTER_AN_EDIT = "docs/store.md says what happens after an edit. `turnlab accept` records that one changes no result."
# The names that a release documented and that are gone, each by its kind (as `unknown` is told it) and the name.
REMOVED = {
    **{("scale", name): "The shipped studies no longer have that scale." for name in ("quests", "shop", "first")},
    ("entry", "formerly"): "A scale no longer records its earlier name, so delete that line.",
    ("hook", "loss"): "turnlab no longer calls loss(). Write it as episode_loss(tokens).",
    ("key", "code"): f"Stages no longer run on an earlier snapshot. {_AFTER_AN_EDIT}",
    ("accept", "mixed_code"): f"A report no longer holds two versions of the code. {_AFTER_AN_EDIT}",
}


class InputError(Exception):
    """Something the user gave is wrong. The command line prints the message and exits with status 2."""


class StageFailed(Exception):
    """A stage that a command needs has failed, and its cause has been printed. The command exits with status 1."""


def unknown(what: str, given: object, valid: Iterable[object]) -> InputError:
    """Return the error for a name that is not among `valid`. It suggests close names, or says that it was removed."""
    names = list(dict.fromkeys(map(str, valid)))
    message = f"unknown {what} '{given}'."
    if removal := removal_message(what, given):
        message += f" {removal}"
    elif close := _close_names(str(given).lower(), names, is_key=what == "key"):
        message += f" Did you mean {' or '.join(map(repr, close))}?"
    if names and len(names) <= MAX_VALID_SHOWN:
        message += f" Valid: {', '.join(names)}."
    return InputError(message)


def _close_names(typed: str, names: list[str], is_key: bool) -> list[str]:
    """Suggest the names that end in the typed one, such as `algo.lr` for `lr`, or else the most similar close name."""

    def similarity(a: str, b: str) -> float:
        return difflib.SequenceMatcher(None, a, b.lower()).ratio()

    ending = typed.rpartition(".")[2] if is_key else typed
    if same_ending := [name for name in names if name.lower().endswith(f".{ending}")]:
        return sorted(same_ending)
    if ending != typed:  # a shared section, such as `algo.`, does not make two keys alike
        names = [name for name in names if similarity(ending, name.rpartition(".")[2]) >= MIN_SIMILARITY]
    close = [name for name in names if similarity(typed, name) >= MIN_SIMILARITY]
    return [max(close, key=lambda name: similarity(typed, name))] if close else []


def listed(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def pip_install() -> str:
    """Return the command that installs packages into this Python environment."""
    python = shlex.quote(sys.executable)
    return f"{python} -m pip install" if importlib.util.find_spec("pip") else f"UV_PYTHON={python} uv pip install"


def needs_extra(extra: str) -> str:
    """Return the end of a sentence that says how to install one of turnlab's optional extras."""
    return f"needs an extra: {pip_install()} 'turnlab[{extra}]'."


def require_plain_url(key: str, url: str, remedy: str = "") -> None:
    """Refuse a URL that is not HTTP, or that may hold a secret. The messages never repeat the URL."""
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{key} is not a valid URL.") from error
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError(f"{key} must start with http:// or https://.")
    if "@" in parts.netloc or parts.query:
        raise InputError(f"{key} is stored with the results, so it may hold no password or query.{remedy}")


def removal_message(what: str, name: object) -> str | None:
    """Return the sentences that explain a removed name, or None for any other name."""
    reason = REMOVED.get((what, str(name)))
    return f"{reason} {UPGRADE}" if reason else None
