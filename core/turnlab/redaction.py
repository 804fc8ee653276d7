"""Finds the secrets among settings, and hides them in whatever is shown or sent."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

Secrets = dict[str, str]  # each secret, with the placeholder that is shown for it
PLACEHOLDER = re.compile(r"SECRET(_\d+)?(,SECRET(_\d+)?)*")
MIN_LENGTH = 4  # a shorter secret occurs everywhere by chance, so it is hidden only where it follows its name

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase|code)s?|secrets?|credentials?|cookies?|authorization|(api|access|secret|private)_?keys?"
    r"|(^|_|api|auth|access)token|(^|_)(pwd?|pin)"
    r"|(db|admin|user|login|root)_?pass)_?\d*$|(^|_)password_(?!file|path|field|length|len$|input|label|prompt)"
)
_AMBIGUOUS_NAME = re.compile(r"(^|_)(keys?|pass|auth|session|sig|signature)$")  # the value must look random too
_HARMLESS_NAME = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|mask|stop|end|start|think|image|special|per)_tokens?$"
    r"|(^|_)(max|min|pause|answer|action|tool|turn|first|last|next)_tokens?$"
    r"|(^|_)(answer|prompt|question|label|text|input|output|score|sort)_keys?$"
)
_NAMED_IN_TEXT = re.compile(  # as in a query, a connection string or JSON
    r"""(?<![\w.-])(?P<before>(?P<name>[\w.-]+)(?:=["']?|["']\s*:\s*["']))"""
    r"""(?=(?P<value>(?<=")[^"]+|(?<=')[^']+|[^\s"'&;,]+))"""
)
_ENTRY = re.compile(  # `name: value` or `name = value`, as in YAML, code or a .env file
    r"""([\n{,#][ \t"'-]*)?(?<![\w.-])(\w[\w.-]*)["']?[ \t]*[:=][ \t]*(?=("[^"\n]*"|'[^'\n]*'|[^\n,#{}\[\]]+))"""
)
_FORMS = re.compile(  # secrets that are known by their form, whatever the setting's name
    r"://(?P<before>[^\s/:]*:(?!\d+[/?#])|(?=[\w-]{16,}@))(?P<value>[^\s/]+|[^\s@]+)(?=@)"  # in an address
    r"|(?P<before2>\b(?:Bearer(?=\ \S*[\d_.-]\w)|Authorization:\ \w+)\ |(?i:api-key|cookie|-token|password):\ "
    r"|--(?:password|token|api-key)\ |\bsshpass\ -p\ ?|\bmysql\w*(?:\ \S+)*?\ -p"
    r"|(?:\ -u|--user)\ ['\"]?[\w.@-]+:)(?P<value2>[^\s'\"]+)"  # in a header, or a command
    r"|\b(?P<value3>(?:sk-|hf_|gh[pousr]_|github_pat_|xox[bap]-|wandb_v1_|AKIA|AIza)(?=[\w-]*[A-Z\d])[\w-]{16,})"
)
# Reports compute with the values of these fields, so a password that happens to be `test` or `done` leaves them alone.
_KEPT_FIELDS = ("factors", "status", "state", "metric", "test_set", "better", "end", "code", "font", "figure", "curves")

known: Secrets = {}  # the secrets that this command has met, which the terminal never shows


def is_secret(key: str, value: Any) -> bool:
    """Say whether a setting is a secret by its name, such as `env.password`, `clientSecret` or `HF_TOKEN`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", key).lower()
    if type(value) not in (str, int) or not re.fullmatch(r"\w+", name) or _HARMLESS_NAME.search(name):
        return False
    text = str(value)
    if re.fullmatch(r"-?\d{0,3}(\.\d+)?(e-?\d+)?|true|false|null|none|[$|>.~-]+", text, re.IGNORECASE):
        return False
    if _AMBIGUOUS_NAME.search(name) and re.fullmatch(r"(?=.*[\d!+=@-])[^\s(){}\[\]]{8,}", text):
        return True
    return bool(_SECRET_NAME.search(name)) and not (name == "token" and " " in text)  # such as a label


def secrets_in(settings: Any) -> Secrets:
    """Return the secrets in nested settings, numbered in order so that arms which differ in one keep distinct names.

    >>> secrets_in({"env": {"password": "swordfish", "url": "https://ada:pw@shop"}})
    {'swordfish': 'SECRET', 'pw': 'SECRET_2', 'ada:pw': 'ada:SECRET_2'}
    """
    secrets: Secrets = {}
    placeholders: Secrets = {}
    for before, value in _found(settings, ""):
        if not PLACEHOLDER.fullmatch(value) and not re.fullmatch(r"\$?\{.*\}|\$[A-Z_]+|%s", value):  # nor a variable
            number = len(placeholders) + 1
            secrets[value] = placeholders.setdefault(value, "SECRET" if number == 1 else f"SECRET_{number}")
            if len(value) < MIN_LENGTH:
                secrets[before + value] = before + secrets[value]
    return secrets


def _found(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield each secret in a setting's value as a pair: the text that leads up to it, and the secret."""
    if isinstance(value, Mapping):
        for name, each in value.items() if key != "labels" else ():
            if "." in key and is_secret(key, name):  # a factor's level may itself be the secret
                yield from _found(name, key)
            yield from _found(each, str(name))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _found(each, key)
    elif is_secret(key, value):
        yield f"{key.rpartition('.')[2]}=", str(value)
    elif isinstance(value, str):
        for form in _FORMS.finditer(value):
            yield form["before"] or form["before2"] or "", form["value"] or form["value2"] or form["value3"]
        for named in _NAMED_IN_TEXT.finditer(value):
            if is_secret(named["name"], named["value"]):
                yield named["before"], named["value"]


def settings_in_words(words: Iterable[str]) -> list[dict[str, str]]:
    """Return the settings of a command line's `key=value` words."""
    return [{key: value} for key, _, value in (word.partition("=") for word in words)]


def settings_in_text(text: str) -> list[dict[str, str]]:
    """Return all that looks like `name: value` or `name = value`, even in a comment or a file that does not parse."""
    entries = ((lead, name, value.strip()) for lead, name, value in _ENTRY.findall(f"\n{text}"))
    # In the middle of a sentence, a colon and several words are prose.
    return [{"": text}, *({name: value.strip("\"'")} for lead, name, value in entries if lead or " " not in value)]


def hidden(data: Any, secrets: Secrets) -> Any:
    """Return text or JSON data with placeholders for these secrets, and for those in environment variables."""
    long = ((name, text) for name, text in os.environ.items() if len(text) >= 8 and not text.startswith("/"))
    variables = (text for name, text in long if is_secret(name, text))
    secrets = dict.fromkeys(variables, "SECRET") | secrets
    if not secrets:
        return data
    pattern, placeholders = _spellings(tuple(secrets.items()))

    def hide(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            are_levels = key in ("labels", "colours", "arms", "trials")  # other plain words are the names of fields
            return {
                name if re.fullmatch("[a-z_]+", name) and not are_levels else hide(name, ""): hide(each, name)
                for name, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [each if type(each) is float else hide(each, key) for each in value]
        if str(value) in secrets and is_secret(key, value):
            return secrets[str(value)]
        if isinstance(value, str) and not (key in _KEPT_FIELDS and value.isidentifier()):
            return pattern.sub(lambda found: placeholders[found[0]], value)
        return value

    return hide(data, "")


@lru_cache(maxsize=4)
def _spellings(secrets: tuple[tuple[str, str], ...]) -> tuple[re.Pattern[str], Secrets]:
    """Return a pattern for the secrets as errors, addresses and commands quote them, and each form's placeholder."""
    placeholders = {
        form: placeholder
        for text, placeholder in secrets
        for form in (
            *(text, repr(text)[1:-1], json.dumps(text)[1:-1], text.replace("'", "'\"'\"'"), " ".join(text.split())),
            *(quote(text, safe="", errors="replace"), quote_plus(text, errors="replace"), unquote(text)),
        )
        if len(text) >= MIN_LENGTH and form
    }
    forms = sorted(placeholders, key=len, reverse=True)
    # A short secret may also be part of a longer word or number, which must stay as it is.
    alone = r"(?<![^\W_]){}(?![^\W_])"
    patterns = (re.escape(form) if len(form) >= 8 else alone.format(re.escape(form)) for form in forms)
    return re.compile("|".join(patterns) or "(?!)"), placeholders
