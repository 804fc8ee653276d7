"""The step language, lattices and the workflow policy, on small pages and on people's recordings."""

import gzip
import json
import tarfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import leaf
from turnlab.data.dom import Move, Page
from turnlab.envs.miniwob.recordings import read_recordings
from turnlab.recipes.wge.workflows import (
    MAX_STEPS_PER_NODE,
    Anchor,
    Lattice,
    WorkflowPolicy,
    WorkflowStep,
    gradient,
    steps_with,
)
from turnlab.types import End, Episode, Observation, Rollout, Task, rng_for

FIELDS = [["user", "Ann"], ["word", "a-b"]]


def form(user="", word=""):
    rows = [
        leaf(1, "label", "User name:", top=0),
        leaf(2, "input_text", value=user, left=45, top=0, classes=["wide"]),
        leaf(3, "input_text", value=word, left=45, top=21),
        leaf(4, "button", "ANN!", left=200, top=21),
    ]
    return {"fields": FIELDS, "leaves": rows}


def chat(*turns):
    said = [
        ({"role": "user", "content": "", "dom": dom}, {"role": "assistant", "content": text}) for dom, text in turns
    ]
    return [message for turn in said for message in turn]


@pytest.mark.parametrize(
    ("step", "written", "moves"),
    [
        (WorkflowStep(Anchor("Tag", "input_text")), 'Click(Tag("input_text"))', [(2, None), (3, None)]),
        (WorkflowStep(Anchor("Text", "user")), 'Click(Text("user"))', []),
        (WorkflowStep(Anchor("Text", "user", True)), "Click(Text(Field(user)))", [(4, None)]),
        (WorkflowStep(Anchor("Tag", "button"), "SameRow"), 'Click(SameRow(Tag("button")))', [(3, None)]),
        (WorkflowStep(Anchor("Tag", "button"), "Near"), 'Click(Near(Tag("button")))', []),
        (
            WorkflowStep(Anchor("Like", "name"), "Near", "", "*"),
            'Type(Near(Like("name")), Field(*))',
            [(2, "Ann"), (2, "a-b")],
        ),
        (
            WorkflowStep(Anchor("Tag", "input_text"), "SameCol", "wide", "word"),
            'Type(SameCol(Tag("input_text"), .wide), Field(word))',
            [(2, "a-b")],
        ),
    ],
)
def test_steps_by_hand(step, written, moves):
    assert (str(step), step.moves(Page(form()))) == (written, moves)


@pytest.mark.parametrize(("left", "top", "near"), [(70, 0, 1), (71, 0, 0), (0, 20, 1), (0, 21, 0), (41, 11, 0)])
def test_near_is_thirty_pixels_across_or_ten_down(left, top, near):
    page = Page({"fields": [], "leaves": [leaf(1), leaf(2, left=left, top=top)]})
    assert len(page.related["Near"][0]) == near


WORDS = st.lists(st.sampled_from(["Ann", "ann.", "bo", "A-b", "é", "?"]), max_size=4).map(" ".join)
PLACES = st.integers(0, 90)
LEAVES = st.builds(
    leaf, st.integers(1, 5), st.just("t"), WORDS, left=PLACES, top=PLACES, classes=st.lists(WORDS, max_size=1)
)


@given(st.lists(LEAVES, max_size=6), st.lists(WORDS, min_size=1, max_size=3), st.data())
def test_every_induced_step_contains_the_demonstrated_move(leaves, values, data):
    field = leaf(9, "textarea", value="", left=data.draw(PLACES), top=data.draw(PLACES))
    page = Page({"fields": [[f"f{n}", value] for n, value in enumerate(values)], "leaves": [*leaves, field]})
    move = data.draw(st.sampled_from([*(Move(each.number) for each in page.leaves), *(Move(9, v) for v in values)]))
    assert (steps := steps_with(move, page))
    assert all(move in step.moves(page) for step in steps)


def test_a_lattice_skips_what_changed_nothing_or_was_overwritten():
    turns = [(form(), "click 1"), (form(), 'write 2 "a-b"'), (form("a-b"), 'write 2 "ann"'), (form("Ann"), "click 4")]
    nodes = Lattice(chat(*turns)).nodes
    assert [{edge.to for edge in node.edges} for node in nodes] == [{1, 2, 3}, {2, 3}, {3}, {4}]
    assert max(len(node.edges) for node in nodes) <= MAX_STEPS_PER_NODE
    assert all(logit == (edge.size == 1) for edge, logit in zip(nodes[2].edges, nodes[2].logits, strict=True))


def test_a_click_on_a_box_can_be_named_by_its_label():
    box = [*leaf(2, "input_checkbox", value=False)[:-1], [100, 1]]
    crowded = [box, leaf(1, "t", "Ann", left=45), leaf(3, "t", "Bo", left=90), leaf(4, "t", "Cy", left=45, top=12)]
    (node,) = Lattice(chat(({"fields": FIELDS, "leaves": crowded}, "click 2")), specific_logit=5).nodes
    logits = {str(edge.step): logit for edge, logit in zip(node.edges, node.logits, strict=True)}
    assert (logits["Click(Text(Field(user)))"], logits["Click(Near(Text(Field(user))))"]) == (5, 0)


def test_the_update_by_hand():
    assert gradient([0.5, 0.25, 0.25], [1, 0.5, 0]) == pytest.approx([0.3, -0.05, -0.25])
    policy = WorkflowPolicy([chat((form(), "click 4"))])
    (node,) = policy.lattices[0].nodes
    node.edges, node.logits = [edge for edge in node.edges if edge.step.anchor.test == "Tag"][:2], [0.0, 0.0]
    assert [str(edge.step) for edge in node.edges] == ['Click(Tag("button"))', 'Click(SameRow(Tag("input_text")))']
    rollout = Rollout(Episode(Task("t", ""), end=End.WON), None, rng_for(), Observation("", dom=form()))
    while policy.act([rollout], 1)[0].text != "click 4":
        pass
    policy.learn([rollout.episode])  # the second step has two moves, so its share of that one is a third
    assert [*node.logits, node.baseline] == pytest.approx([0.8 / 6, -0.8 / 6, 0.1])
    other = Rollout(Episode(Task("t", "")), None, rng_for(), Observation("", dom=form() | {"fields": FIELDS[:1]}))
    assert policy.act([other], 1)[0].end is End.OUT_OF_STEPS


def nodes_in(tree, parent=None):
    yield tree, parent
    for child in tree["children"]:
        yield from nodes_in(child, tree)


def reproduces(lattice, recording):
    """The shortest path, played on the recording's first values, against its last values and its last click."""
    at, moves = 0, []
    while at < len(lattice.nodes):
        edge, page = max(lattice.nodes[at].edges, key=lambda edge: edge.to), lattice.turns[at][0]
        shown = lattice.turns[edge.to - 1][1]
        label = Move(page.leaves[page.leaf_index(shown.number)].ancestors[-1])
        moves.append(next(move for move in (shown, label) if move in edge.step.moves(page)))
        at = edge.to
    clicks = [each for each in recording["states"] if each["action"] and each["action"]["type"] == "click"]
    last = list(nodes_in([each for each in clicks if each["action"]["timing"] == 1][-1]["dom"]))
    target = next(node for node, _ in last if node.get("recordingTarget"))
    first = {node["ref"]: node.get("value") for each in recording["states"][::-1] for node, _ in nodes_in(each["dom"])}
    typed = first | {move.number: move.text for move in moves if move.text}
    clicked = Counter(move.number for move in moves)
    for node, parent in last:
        if node["tag"] == "INPUT_checkbox" and (clicked[node["ref"]] + clicked[parent["ref"]]) % 2 != node["value"]:
            return False
        if isinstance(node.get("value"), str) and typed[node["ref"]].lower() != node["value"].lower():
            return False
    return moves[-1].text is None and moves[-1].number in {node["ref"] for node, _ in nodes_in(target)}


@pytest.mark.slow
def test_people_s_recordings_give_lattices_that_reproduce_them(outside_data):
    with tarfile.open(path := outside_data / "miniwob-demos.tar.xz") as archive:
        raw = {
            each.name: json.loads(gzip.decompress(archive.extractfile(each).read()))
            for each in archive
            if each.isfile()
        }
    rows, unusable = read_recordings(path, sorted({each["taskName"] for each in raw.values()}))
    assert len(rows) + len(unusable) == len(raw) == 288
    sound = sum(reproduces(Lattice(row["messages"]), raw[row["task"]]) for row in rows)
    assert sound >= 0.95 * len(raw)
