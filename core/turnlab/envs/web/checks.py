"""WebArena's three evaluators. A task passes if all of its checks do; those that need a judge become claims.

WebArena and WebArena-Lite have one file format, and grade it otherwise. Checks follow Lite's rules unless they are
marked `webarena`.
"""

import ast
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol
from urllib.parse import parse_qs, urlparse

from turnlab.envs.web.functions import FUNCTIONS, Page

Checks = dict[str, Any]  # by evaluator
OR = " |OR| "
RULES = ("exact_match", "must_include", "must_exclude", "fuzzy_match")
CANNOT = "N/A"  # the answer to a task that cannot be done
CALLS = ("func:", "lambda:")
WORD = re.compile(r"(?:(?<!\w)-(?=\d))?\w+(?:(?:[-./:]|(?<=\d),(?=\d))\w+)*")  # 2.5, 1,000 and to-do are one each


class Tabs(Page, Protocol):
    """The browser as the agent left it."""

    url: str

    async def visit(self, url: str | None) -> None:
        """Look at this address from now on; or with None, at the agent's last page."""


def checked(given: Any, webarena: bool = False) -> Checks | None:
    """A task's `eval`, in a regular form. Raises ValueError."""
    if given is None:
        return None
    if not isinstance(given, dict) or not isinstance(kinds := given.get("eval_types"), list) or not kinds:
        raise ValueError('"eval" needs a list of "eval_types"')
    checks: Checks = {"webarena": True} if webarena else {}
    for kind in kinds:
        if kind == "string_match":
            checks[kind] = _rules(given.get("reference_answers"), "reference_answers")
            if webarena and given["reference_answers"].get("fuzzy_match") == CANNOT and given.get("string_note"):
                checks[kind]["reason"] = [str(given["string_note"])]
        elif kind == "url_match":
            url, note = given.get("reference_url"), given.get("url_note") or ("GOLD in PRED" if webarena else "EXACT")
            if (
                not isinstance(url, str)
                or not all(map(str.strip, url.split(OR)))
                or note not in ("EXACT", "GOLD in PRED")
            ):
                raise ValueError('url_match needs a "reference_url", and any "url_note" is EXACT or GOLD in PRED')
            checks[kind] = {"urls": url.split(OR), "exact": note == "EXACT"}
        elif kind == "program_html":
            if not isinstance(targets := given.get(kind), list) or not targets:
                raise ValueError('program_html needs a list in "program_html"')
            checks[kind] = list(map(_target, targets))
        else:
            raise ValueError(f"the evaluator {kind!r} is not string_match, url_match or program_html")
    return checks


def _rules(given: Any, key: str) -> dict[str, list[str]]:
    if not isinstance(given, dict) or not given or not given.keys() <= set(RULES):
        raise ValueError(f'"{key}" must hold some of {", ".join(RULES)}, and nothing else')
    rules = {rule: [value] if isinstance(value, str) else value for rule, value in given.items()}
    for rule, values in rules.items():
        if not isinstance(values, list) or not values or not all(isinstance(value, str) for value in values):
            raise ValueError(f'"{rule}" is not a text or a list of texts')
    return rules


def _target(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not all(isinstance(given.get(key), str) for key in ("url", "locator")):
        raise ValueError('each entry of "program_html" needs a "url" and a "locator" that are texts')
    url, before = given["url"], given.get("prep_actions") or []
    if url != "last" and not url.startswith((*CALLS, "__", "http://", "https://")):
        raise ValueError(f"{url!r} is not last, a function, or an http or https address")
    if not isinstance(before, list) or not all(isinstance(script, str) for script in before):
        raise ValueError('"prep_actions" is not a list of texts')
    rules, locator = _rules(given.get("required_contents"), "required_contents"), given["locator"]
    return {"url": _call(url) or url, "locator": _call(locator) or locator, "before": before, "rules": rules}


def _call(text: str) -> list[str] | None:
    """A function's name and arguments. The text is parsed, and never run."""
    if not text.startswith(CALLS):
        return None
    try:
        call = ast.parse(text.partition(":")[2].strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        call = None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.keywords:
        given = [each for each in call.args if not (isinstance(each, ast.Name) and each.id == "__page__")]
        texts = [each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        if (function := FUNCTIONS.get(call.func.id)) and len(given) == len(texts) == function.arguments:
            return [call.func.id, *texts]
    raise ValueError(f"{text!r:.200} is not a call, with texts for arguments, of one of {', '.join(FUNCTIONS)}")


def _calls(checks: Checks) -> Iterator[list[str]]:
    targets = checks.get("program_html", [])
    return (target[key] for target in targets for key in ("url", "locator") if isinstance(target[key], list))


def sites_called(checks: Checks | None) -> set[str]:
    return {site for name, *_ in _calls(checks or {}) if (site := FUNCTIONS[name].site)}


def needs_judge(checks: Checks | None) -> bool:
    if checks is None:
        return True
    every = [checks.get("string_match", {}), *(target["rules"] for target in checks.get("program_html", []))]
    return any("fuzzy_match" in rules for rules in every)


def _cleaned(text: str) -> str:
    text = text.strip()
    return (text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text).lower()


def _includes(text: str, reference: str) -> bool:
    text, references = _cleaned(text), map(_cleaned, reference.split(OR))
    return any(each in (WORD.findall(text) if WORD.fullmatch(each) else text) for each in references)


def _includes_for_webarena(text: str, references: list[str], is_answer: bool) -> bool:
    """Anywhere in the text; but a lone character, such as 0, must be a word of an answer."""
    if not is_answer:  # only a page's references have alternatives
        return all(any(_cleaned(each) in _cleaned(text) for each in reference.split(OR)) for reference in references)
    if len(references) == 1 and len(_cleaned(references[0])) == 1:
        return _includes(text, references[0])
    return all(_cleaned(reference) in _cleaned(text) for reference in references)


def _plain(url: str) -> str:
    return re.sub(r"(?<=://)localhost\b", "127.0.0.1", url.strip()).rstrip("/")


def url_matches(url: str, urls: list[str], exact: bool, webarena: bool = False) -> bool:
    if webarena and not exact:  # the path is contained, and each parameter has one of its values, in any order
        found, wanted = urlparse(_plain(url)), [urlparse(_plain(each)) for each in urls]
        query, queries = parse_qs(found.query), [parse_qs(each.query) for each in wanted]
        values = {name: {value for each in queries for value in each.get(name, ())} for one in queries for name in one}
        has_path = any(each.netloc + each.path in found.netloc + found.path for each in wanted)
        return has_path and all(not values[name].isdisjoint(query.get(name, ())) for name in values)
    return any(_plain(each) == _plain(url) if exact else _plain(each) in _plain(url) for each in urls)


@dataclass
class Score:
    passed: bool = True  # so far as can be told without a judge
    claims: list[tuple[str, str]] = field(default_factory=list)
    webarena: bool = False

    def match(self, text: str, rules: dict[str, list[str]], is_answer: bool = True) -> None:
        self.passed &= "exact_match" not in rules or _cleaned(text) in map(_cleaned, rules["exact_match"])
        if self.webarena:
            self.passed &= _includes_for_webarena(text, rules.get("must_include", []), is_answer)
        else:
            self.passed &= all(_includes(text, each) for each in rules.get("must_include", []))
        self.passed &= not any(_includes(text, each) for each in rules.get("must_exclude", []))
        for reference in rules.get("fuzzy_match", []):
            self.passed &= bool(text.strip())
            if _cleaned(text) != _cleaned(reference):
                reasons = "".join(f", and the answer must give this reason: {each}" for each in rules.get("reason", ()))
                self.claims.append((reference + reasons, text))


async def score(checks: Checks, answer: str, tabs: Tabs) -> Score:
    found = Score(webarena="webarena" in checks)
    found.match(answer, checks.get("string_match", {}))
    found.passed &= "url_match" not in checks or url_matches(tabs.url, **checks["url_match"], webarena=found.webarena)

    async def called(name: str, *arguments: str) -> str:
        return await FUNCTIONS[name].run(tabs, *(each.replace("__last_url__", tabs.url) for each in arguments))

    for target in checks.get("program_html", []):
        if not found.passed:
            break
        url, locator = target["url"], target["locator"]
        await tabs.visit(None if url == "last" else await called(*url) if isinstance(url, list) else url)
        for script in target["before"]:
            await tabs.evaluate(script)
        if isinstance(locator, list):
            text = await called(*locator)
        else:
            text = await tabs.evaluate(locator.strip() or "document.documentElement.outerHTML")
        found.match(html.unescape(text), target["rules"], is_answer=False)
    return found
