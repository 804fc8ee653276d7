"""Reads `key=value` words."""

import re

from turnlab.errors import InputError
from turnlab.redaction import PLACEHOLDER, is_secret
from turnlab.study.request import Request


def parse(words: list[str], *options: str) -> Request:
    """`options` are the verb's own keys."""
    pairs = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key or not (value or key.endswith(".instructions")):
            raise InputError(f"'{word}' is not of the form key=value. A verb goes first; see --help.")
        if (PLACEHOLDER.fullmatch(value) and is_secret(key, value)) or re.search(r"[/:]SECRET(_\d+)?@", value):
            raise InputError(f"in {key}, SECRET stands for a value that turnlab does not print. Give the real one.")
        pairs.append((key, value))
    return Request.of(pairs, *options)
