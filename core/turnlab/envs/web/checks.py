"""WebArena's three evaluators. A task is won if all its checks pass. A check that needs a judge becomes a claim.

WebArena and WebArena-Lite share a file format, but grade it differently. Checks follow Lite's rules, unless they have
the key `webarena`.
"""

import ast
import html
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlparse

if TYPE_CHECKING:
    from turnlab.envs.web.inspector import Inspector

Checks = dict[str, Any]  # by the evaluator's name
OR = " |OR| "
RULES = ("exact_match", "must_include", "must_exclude", "fuzzy_match")
CALL_PREFIXES = ("func:", "lambda:")
FUNCTIONS = {  # the methods of `Inspector` that a task file may call, each with its number of arguments
    "reddit_get_post_url": 1,
    "gitlab_get_project_memeber_role": 1,
    "shopping_get_latest_order_url": 0,
    "shopping_get_sku_latest_review_author": 1,
    "shopping_get_sku_latest_review_rating": 1,
}
WORD = re.compile(r"(?:(?<!\w)-(?=\d))?\w+(?:(?:[-./:]|(?<=\d),(?=\d))\w+)*")  # 2.5, 1,000 and to-do are one word each


def parse(given: Any, webarena: bool = False) -> Checks | None:
    """Return the checks in a task's `eval` entry. Raise ValueError if the entry is not valid."""
    if given is None:
        return None
    if not isinstance(given, dict) or not isinstance(kinds := given.get("eval_types"), list) or not kinds:
        raise ValueError('"eval" needs a list of "eval_types"')
    checks: Checks = {"webarena": True} if webarena else {}
    for kind in kinds:
        if kind == "string_match":
            checks[kind] = _parse_rules(given, "reference_answers")
            is_impossible = given["reference_answers"].get("fuzzy_match") == "N/A"
            if webarena and is_impossible and given.get("string_note"):
                checks[kind]["reason"] = [str(given["string_note"])]
        elif kind == "url_match":
            url, mode = given.get("reference_url"), given.get("url_note") or ("GOLD in PRED" if webarena else "EXACT")
            if not isinstance(url, str) or not all(map(str.strip, url.split(OR))):
                raise ValueError('url_match needs an address in "reference_url"')
            if mode not in ("EXACT", "GOLD in PRED"):
                raise ValueError('"url_note" must be EXACT or GOLD in PRED')
            checks[kind] = {"urls": url.split(OR), "exact": mode == "EXACT"}
        elif kind == "program_html":
            if not isinstance(pages := given.get(kind), list) or not pages:
                raise ValueError('program_html needs a list of pages in "program_html"')
            checks[kind] = list(map(_parse_page_check, pages))
        else:
            raise ValueError(f"the evaluator {kind!r} is not string_match, url_match or program_html")
    return checks


def text_list(entry: dict[str, Any], key: str) -> list[str]:
    """Return the text or the list of texts under a key, as a list. Raise ValueError if it is anything else."""
    values = [entry[key]] if isinstance(entry.get(key), str) else entry.get(key) or []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ValueError(f'"{key}" must be a text or a list of texts')
    return values


def _parse_rules(entry: dict[str, Any], key: str) -> dict[str, list[str]]:
    given = entry.get(key)
    rules = {rule: text_list(given, rule) for rule in given} if isinstance(given, dict) else {}
    if not rules or not all(rules.values()) or not rules.keys() <= set(RULES):
        raise ValueError(f'"{key}" must hold texts under some of {", ".join(RULES)}, and nothing else')
    return rules


def _parse_page_check(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not all(isinstance(given.get(key), str) for key in ("url", "locator")):
        raise ValueError('each entry of "program_html" needs a "url" and a "locator" that are texts')
    if given["url"] != "last" and not given["url"].startswith((*CALL_PREFIXES, "__", "http://", "https://")):
        raise ValueError(f"the url {given['url']!r} is not last, a function, or an http or https address")
    before, rules = text_list(given, "prep_actions"), _parse_rules(given, "required_contents")
    return {
        "url": _parse_call(given["url"]),
        "locator": _parse_call(given["locator"]),
        "before": before,
        "rules": rules,
    }


def _parse_call(text: str) -> str | list[str]:
    """Return a call as its function's name and arguments, and other text as it is. Unlike WebArena, never run it."""
    if not text.startswith(CALL_PREFIXES):
        return text
    try:
        call = ast.parse(text.partition(":")[2].strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        call = None
    if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.keywords:
        given = [each for each in call.args if not (isinstance(each, ast.Name) and each.id == "__page__")]
        texts = [each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        if len(given) == len(texts) == FUNCTIONS.get(call.func.id):
            return [call.func.id, *texts]
    raise ValueError(f"{text!r:.200} is not a call, with texts for arguments, of one of {', '.join(FUNCTIONS)}")


def calls_shopping_site(checks: Checks | None) -> bool:
    pages = (checks or {}).get("program_html", [])
    calls = [page[key] for page in pages for key in ("url", "locator") if isinstance(page[key], list)]
    return any(name.startswith("shopping_") for name, *_ in calls)


def needs_judge(checks: Checks | None) -> bool:
    if checks is None:
        return True
    all_rules = [checks.get("string_match", {}), *(page["rules"] for page in checks.get("program_html", []))]
    return any("fuzzy_match" in rules for rules in all_rules)


def _cleaned(text: str) -> str:
    """Return the text in lower case, without the spaces or quotes around it."""
    text = text.strip()
    return (text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text).lower()


def _includes(text: str, reference: str) -> bool:
    """Say whether a text has one of a reference's alternatives. A single word must be a whole word of the text."""
    text, alternatives = _cleaned(text), map(_cleaned, reference.split(OR))
    return any(each in (WORD.findall(text) if WORD.fullmatch(each) else text) for each in alternatives)


def url_matches(url: str, urls: list[str], exact: bool, webarena: bool = False) -> bool:
    """Say whether an address equals one of `urls`, or if not `exact`, whether it contains one."""
    url, *urls = [re.sub(r"(?<=://)localhost\b", "127.0.0.1", each.strip()).rstrip("/") for each in (url, *urls)]
    if exact or not webarena:
        return url in urls if exact else any(each in url for each in urls)
    # WebArena compares the paths, and then wants one of the references' values for each of their parameters.
    actual, references = urlparse(url), list(map(urlparse, urls))
    wanted, query = parse_qs("&".join(each.query for each in references)), parse_qs(actual.query)
    has_path = any(each.netloc + each.path in actual.netloc + actual.path for each in references)
    return has_path and all(set(values) & set(query.get(name, ())) for name, values in wanted.items())


@dataclass
class Score:
    passed: bool = True  # all the checks so far that need no judge
    claims: list[tuple[str, str]] = field(default_factory=list)  # each is a reference, and a text to judge against it
    webarena: bool = False

    def match(self, text: str, rules: dict[str, list[str]], is_answer: bool = True) -> None:
        """Check the agent's answer or a page's text against the rules, and update `passed` and `claims`."""
        self.passed &= "exact_match" not in rules or _cleaned(text) in map(_cleaned, rules["exact_match"])
        required = rules.get("must_include", [])
        for reference in required:
            is_lone_character = is_answer and len(required) == 1 and len(_cleaned(reference)) == 1
            if not self.webarena or is_lone_character:
                self.passed &= _includes(text, reference)
            else:  # WebArena matches a substring, and allows alternatives only for a page's text
                alternatives = [reference] if is_answer else reference.split(OR)
                self.passed &= any(_cleaned(each) in _cleaned(text) for each in alternatives)
        self.passed &= not any(_includes(text, each) for each in rules.get("must_exclude", []))
        for reference in rules.get("fuzzy_match", []):
            self.passed &= bool(text.strip())
            if _cleaned(text) != _cleaned(reference):
                reasons = "".join(f", and the answer must give this reason: {each}" for each in rules.get("reason", ()))
                self.claims.append((reference + reasons, text))


async def score(checks: Checks, answer: str, inspector: "Inspector") -> Score:
    """Run a task's checks on the agent's answer, and on the site as the agent left it."""
    result, last_url = Score(webarena="webarena" in checks), inspector.last_url
    result.match(answer, checks.get("string_match", {}))
    if "url_match" in checks:
        result.passed &= url_matches(last_url, **checks["url_match"], webarena=result.webarena)

    async def call(name: str, *arguments: str) -> str:
        return str(await getattr(inspector, name)(*(each.replace("__last_url__", last_url) for each in arguments)))

    for page in checks.get("program_html", []):
        if not result.passed:
            break
        url, locator = page["url"], page["locator"]
        await inspector.visit(await call(*url) if isinstance(url, list) else url)
        for script in page["before"]:
            await inspector.evaluate(script)
        if isinstance(locator, list):
            text = await call(*locator)
        else:
            text = await inspector.evaluate(locator.strip() or "document.documentElement.outerHTML")
        result.match(html.unescape(text), page["rules"], is_answer=False)
    return result
