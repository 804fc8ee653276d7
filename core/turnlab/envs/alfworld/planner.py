"""Plans with Fast Downward, on the part of a game that bears on its goal.

Its search has no heuristic, and takes ten seconds in a kitchen. Most of that goes on things no plan touches.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

import fast_downward

from turnlab.envs.alfworld.games import ground

Fact = tuple[str, ...]  # a predicate and its arguments
ELSEWHERE = "elsewhere"  # any place that holds nothing of use
IGNORED = ("checked", "objectatlocation", "wasinreceptacle")  # no action or goal asks for them

library = cache(fast_downward.load_lib)


def plan(domain: str, goal: str, facts: Iterable[Fact], types: Mapping[str, str]) -> tuple[str, ...]:
    """Return the ground actions of a plan that reaches the goal, or none if there is no such plan."""
    facts = sorted(fact for fact in facts if fact[0] not in IGNORED)
    kept = _relevant(types_in(domain), types_in(goal), facts, types)
    moved = [(*fact[:2], ELSEWHERE) if fact[0] == "atlocation" and fact[2] not in kept else fact for fact in facts]
    objects = " ".join(f"{name} - {types[name]}" for name in sorted(kept) if name in types)
    start = " ".join(f"({' '.join(fact)})" for fact in moved if set(fact[1:]) <= kept | {ELSEWHERE})
    return _solved(
        domain,
        f"(define (problem p) (:domain alfred) (:objects {objects} {ELSEWHERE} - location) (:init {start}) {goal}",
    )


@lru_cache(maxsize=64)
def types_in(pddl: str) -> frozenset[str]:
    """Return the object and receptacle types, such as `appletype`, that appear in a PDDL text."""
    return frozenset(re.findall(r"\b\w+type\b", re.sub(r";.*", "", pddl.lower())))


def _relevant(
    appliances: frozenset[str], wanted: frozenset[str], facts: list[Fact], types: Mapping[str, str]
) -> set[str]:
    """Return the entities that a plan may need: wanted or held objects, where they are and can go, and appliances."""

    def table(predicate: str) -> list[Any]:
        return [fact[1:] for fact in facts if fact[0] == predicate]

    kind, place = dict(table("objecttype") + table("receptacletype")), dict(table("receptacleatlocation"))
    ((agent, here),), held = table("atlocation"), [thing for _, thing in table("holds")]
    closed = {each for (each,) in set(table("openable")) - set(table("opened"))}
    things = {thing for thing, _ in table("objecttype") if kind[thing] in wanted}.union(held)
    receptacles = {holder for thing, holder in table("inreceptacle") if thing in things}
    receptacles |= {each for each in place if kind.get(each) in appliances}
    stops = {here, *(place[each] for each in receptacles if each in place)}
    unwanted = [kind[thing] for thing in held if kind[thing] not in wanted]  # these must be put down somewhere
    holders = [{holder for holder, content in table("cancontain") if content == each} for each in unwanted]
    for kinds in (wanted, *holders):  # a receptacle that is on the way is best, and then one that is open
        fit = sorted((each for each in place if kind.get(each) in kinds), key=lambda each: each in closed)
        receptacles |= {*fit[:1], *(each for each in fit if place[each] in stops)}
    entities = things | receptacles
    named = {each for each in appliances | wanted if each in types}
    return {agent} | entities | named | {table[each] for table in (kind, place) for each in entities if each in table}


@lru_cache(maxsize=50_000)
def _solved(domain: str, problem: str) -> tuple[str, ...]:
    if not library().solve_sas(ground(domain, problem, optimize=True)[1].encode(), False):
        return ()
    steps = (fast_downward.Operator * library().get_last_plan_length())()
    library().get_last_plan(steps)
    return tuple(step.name for step in steps)
