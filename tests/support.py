"""Builders that several test files share."""

import csv
import json
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from turnlab.algorithms.advantages import flattened
from turnlab.config.resolving import resolve
from turnlab.envs import EnvConfig
from turnlab.errors import InputError
from turnlab.policies.model.weights import TINY, locate
from turnlab.rollout.episodes import EnvRunner
from turnlab.runtime.event_loop import wait
from turnlab.runtime.world import ALONE
from turnlab.store.results import RunResult, StudyResults
from turnlab.store.spec import Spec
from turnlab.study.definition.loading import HOME
from turnlab.types import Action, End, Episode, Observation, Sample, Step, Task, Turn, rng_for

NO_CPU_SCALE = {"swe_reward", "swe_difficulty", "swe_diversity", "replay_band"}  # and so no reference results
OF_NO_PAPER = {"known_answers", "credit_assignment", "textarena", "context_text", "alfworld_small", "swe_small"}


def configured(**settings):
    """A run's config, with `__` for the dots in keys."""
    return resolve({key.replace("__", "."): value for key, value in settings.items()})


def tiny(config=None):
    from turnlab.policies.language import LanguagePolicy

    config = config or configured()
    policy = LanguagePolicy.load(TINY, config.policy, config.context)
    policy.ready_to_train(0)
    return policy


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def can_fetch(model):
    try:
        return bool(locate(model, download=True))
    except InputError:
        return False


def published_model():
    """SmolLM2. Where a mirror of Hugging Face lacks that, the nearest model that they all have."""
    return SMOLLM2 if can_fetch(SMOLLM2) else "distilbert/distilgpt2"


def random_llama(folder, **shape):
    """Saves a small one with tiny's tokenizer, for vLLM, which has no kernel for tiny's own head size."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    tokenizer = AutoTokenizer.from_pretrained(TINY)
    shape = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2} | shape
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=32768, **shape)
    )
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return Path(folder)


def policy_of(architecture, **extra):
    """Small and untrained, with tiny's tokenizer."""
    import torch
    import transformers

    from turnlab.policies.language import LanguagePolicy

    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    ends = {"eos_token_id": list(range(0, len(tokenizer), 3)), "bos_token_id": None}  # so random replies stop soon
    torch.manual_seed(0)
    shape, config = transformers.AutoConfig.for_model(architecture, **sizes, **extra, **ends), configured()
    model = transformers.AutoModelForCausalLM.from_config(shape)
    return LanguagePolicy(model, tokenizer, config.policy, config.context)


def by_the_book(model, actions, temperature):
    """Each turn alone, with no cache, padding or sharing."""
    import torch

    scores = []
    for action in actions:
        logits = model(torch.tensor([[*action.context, *action.tokens]])).logits[0, len(action.context) - 1 : -1]
        scores.append((logits / temperature).log_softmax(-1)[range(len(action.tokens)), list(action.tokens)])
    return torch.cat(scores)


def documented(page, *headings):
    """The files that a docs page, or some of its sections, show, by the name on their first line; and the commands."""
    text = (HOME / "docs" / page).read_text()
    if headings:
        sections = dict(section.split("\n", 1) for section in text.split("\n## ")[1:])
        text = "".join(sections[heading] for heading in headings)
    files = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", text, re.DOTALL))
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    return files, re.findall(r"^turnlab (.*)", scripts, re.MULTILINE)


def rollouts(policy, config, tasks, members=1, temperature=0.7, seed=0):
    starts = [(task, rng_for(seed, task.id, member)) for task in tasks for member in range(members)]
    return EnvRunner(policy, config.env, temperature, config.policy.batch_episodes).run_episodes(starts)


def stage_of(config, tasks=(), validation=(), seed=0, folder=None, chats=(), world=ALONE):
    """What an RL stage would read from the store."""
    return SimpleNamespace(
        config=config,
        world=world,
        args={"seed": seed},
        spec=Spec("rl", config.sections(), {"seed": seed}, {}),
        job=SimpleNamespace(path=folder),
        tasks={"tasks": tasks, "validation": validation}.get,
        training_tasks=lambda: tasks,
        is_held_out=lambda task: False,
        demonstrations=lambda: chats,
        judge=lambda: None,
        aux_model=lambda role: None,
    )


def assembled(policy, config, tasks=(), validation=(), folder=None, **inputs):
    from turnlab.stages.assembly import assemble

    stage = stage_of(config, tasks, validation, folder=folder, **inputs)
    return assemble(stage, policy, (folder or Path()) / "checkpoint.pt")


def collector_of(policy, config, tasks=()):
    from turnlab.stages.assembly import collector_for

    return collector_for(stage_of(config, tasks), policy)


def collect(policy, config, tasks, update=1):
    """All the episodes, and the groups to learn from. Nothing is rewarded."""
    return collector_of(policy, config).rollout_groups(tasks, update)


def rewarded(config, tasks):
    """Two groups of tiny's episodes, whose returns differ."""
    groups = collect(tiny(config), config, tasks[:2])[1]
    for number, episode in enumerate(episode for group in groups for episode in group):
        episode.turns[-1].reward = float(number % 3)
    return groups


def learner_of(policy, config, **inputs):
    return assembled(policy, config, **inputs).learner


def prepared(learner, groups):
    """The samples, with their advantages."""
    batch = learner.prepare(groups, rng_for(0))
    for sample, advantages in zip(flattened(batch), learner.algorithm.advantages(batch), strict=True):
        sample.advantages = advantages
    return flattened(batch)


def learn(learner, groups):
    batch = learner.prepare(groups, rng := rng_for(0))
    return learner.optimise(batch, learner.algorithm.advantages(batch), learner.config.lr, rng)


def backward_passes(learner):
    """Each network's optimiser, with the method that gives it a gradient."""
    critic = [(learner.critic, learner.critic_backward)] if learner.critic else []
    return [*critic, (learner.actor, learner.actor_backward)]


def sample_with(lengths, rewards, drift=0.0):
    """Every token has the log-probability −1, which is `drift` above the reference's."""
    import torch

    logprobs = -torch.ones(sum(lengths))
    episode = Episode._of_actions([Action("", tokens=[0] * length) for length in lengths], rewards)
    sample = Sample(episode, len(logprobs), logprobs, logprobs)
    sample.ref_logprobs = logprobs - drift
    return sample


def actions_of(episodes):
    return [turn.action for episode in episodes for turn in episode.turns]


def episode_with(progress, end=End.OUT_OF_STEPS):
    seen = Observation("")
    return Episode(Task("t", "goal"), turns=[Turn(seen, Action("a"), Step(seen, p)) for p in progress], end=end)


def leaf(number, tag="div", text="", value=None, left=0, top=0, classes=()):
    """Of a page's DOM: 40 pixels by 10."""
    return [number, tag, list(classes), text, value, left, top, left + 40, top + 10, [100]]


def gradient(module):
    """Flat; and cleared."""
    import torch

    flat = torch.cat([parameter.grad.flatten() for parameter in module.parameters() if parameter.requires_grad])
    module.zero_grad()
    return flat


def gap(ours, reference):
    assert reference.norm() > 0
    return float((ours - reference).norm() / reference.norm())


@contextmanager
def without_rendering():
    """Figures are still built, but their files are left empty. Rendering is nine tenths of a report's time."""

    def save(figure, folder, name, png=True):
        for suffix in (".pdf", ".png")[: 1 + png]:
            (folder / f"{name}{suffix}").touch()

    with patch("turnlab.report.rendering.save", save):
        yield


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@dataclass
class Custom(EnvConfig):
    """The config of any environment class."""

    make: type = object

    def resolve(self):
        self.max_steps = self.max_steps or 3

    def task_settings(self):
        return {"name": self.name}

    def make_task(self, seed):
        return Task(str(seed), f"Say {seed}.")

    def open(self):
        return self.make()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(FileNotFoundError):  # a passing folder went while the condition searched it
            if found := condition():
                return found
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def column(out, name):
    """Of the one report under `out`."""
    (runs,) = Path(out).glob("reports/*/*/runs.csv")
    return [row[name] for row in read_csv(runs)]


COMMAND = [sys.executable, "-c", "import sys, turnlab.cli; sys.exit(turnlab.cli.main())"]
SMALL = """
question: Small?
base: {train: {updates: 2, batch_size: 8, tasks: 2, validation_tasks: 0}, eval.tasks: 2, reward.density: dense}
seeds: 2
"""


CONFIG = {"policy": {"name": "other"}, "reward": {"density": "dense"}}


def made_up(scores, statuses=None):
    """A study's results, from each arm's score for each seed. The first arm is the baseline."""
    runs = [
        RunResult(
            f"rl-{arm}{seed}",
            arm,
            seed,
            status := (statuses or {}).get((arm, seed), "done"),
            "out of memory" if status == "failed" else None,
            1000,
            1.0,
            f"weights of {arm}{seed}",
            {"test": {"success_start": 0.25, "success": score}},
            {"update": [0, 1], "episodes": [0, 1000], "seconds": [0, 1], "success": [0.25, score]}
            | {"steps": [None, 90], "paid_steps": [None, 30]},
        )
        for arm, values in scores.items()
        for seed, score in enumerate(values)
    ]
    first, *others = scores
    arms = {arm: {"levels": {"reward.density": arm}, "config": CONFIG} for arm in scores}
    pairs = [(arm, first) for arm in others]
    return StudyResults("s", "cpu", "Which?", "turnlab", ["reward.density"], arms, pairs, {"test": "200 tasks"}, runs)


@dataclass
class Script:
    """A policy that says the given turns, by task id."""

    turns: dict
    before_turn: object = None

    def act(self, rollouts, temperature):
        if self.before_turn:
            self.before_turn(rollouts)
        return [Action(self.turns[rollout.episode.task.id][len(rollout.episode.turns)]) for rollout in rollouts]

    def release(self):
        pass


def replying(text, finish="stop"):
    return {"choices": [{"message": {"content": text}, "finish_reason": finish}]}


REPLY = replying("<think>Hm.</think>look")


@contextmanager
def chat_server():
    """An endpoint that follows its `script` of statuses and bodies."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            served.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            served.open.append(self)
            served.most = max(served.most, len(served.open))
            status, body, *headers = served.script.pop(0) if served.script else (200, REPLY)
            if isinstance(body, threading.Event):  # it answers when the test says so
                body = body.wait(60)
            time.sleep(1 if body == "hang" else 0.05)
            served.open.remove(self)
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(self.headers["Authorization"] if body == "echo" else body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.script, served.open, served.most = [], [], [], 0
        served.url = f"http://127.0.0.1:{served.server_port}/v1"
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield served
        served.shutdown()


def exhaustive(*values):
    """A case that only `make test-exhaustive` runs."""
    import pytest

    return pytest.param(*values, marks=pytest.mark.exhaustive)


def slow(*values):
    """A case that `make test` leaves to `make test-cluster`."""
    import pytest

    return pytest.param(*values, marks=pytest.mark.slow)


SWE_EXAMPLE = HOME / "studies/swe_example/instances.jsonl"


class Desk:
    """An episode of env=swe, played by hand."""

    def __init__(self, seed=1, **settings):
        config = configured(env="swe", **settings).env
        self.env, self.task = config.open(), config.make_task(seed)

    def __enter__(self):
        wait(self.env.reset(self.task))
        return self

    def __exit__(self, *error):
        self.env.close()

    def step(self, reply):
        return wait(self.env.step(reply))

    def call(self, name, **arguments):
        return self.step(json.dumps({"name": name, "arguments": arguments}))

    def said(self, name, **arguments):
        return self.call(name, **arguments).observation.text


def program(name):
    import pytest

    return shutil.which(name) or pytest.skip(f"no {name}; see tests/README.md")


def compiled(folder, *names, inches=6.75):
    """Returns LaTeX's log. At the width that tables are made for, they must fit without shrinking."""
    body = r"\renewcommand{\resizebox}[3]{#3}" * (inches == 6.75)
    body += "".join(rf"\input{{{name}}}\clearpage" for name in names)
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage[width={inches}in]{{geometry}}\usepackage{{booktabs,graphicx}}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    return done.stdout


@contextmanager
def offline_page(playwright, file, width):
    """A report in Chromium. It must ask for nothing else, and raise no dialog or error."""
    from turnlab.envs.browser import chromium_on_path

    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = playwright.chromium.launch(executable_path=chromium_on_path(), args=flags)
    page, asked, trouble = (
        browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page(),
        [],
        [],
    )
    page.on("request", lambda request: asked.append(request.url))
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: trouble.append(what))
    page.goto(file.absolute().as_uri())
    yield page
    browser.close()
    assert (set(asked), trouble) == ({file.absolute().as_uri()}, [])


class Saying:
    """A policy that gives these replies in turn, and then starts again."""

    def __init__(self, *replies):
        self.replies = replies

    def act(self, rollouts, temperature):
        return [Action(self.replies[len(each.episode.turns) % len(self.replies)]) for each in rollouts]

    def release(self):
        pass


def played_by(policy, config, *seeds, at_once=128):
    """An episode on each of these task seeds."""
    starts = [(config.env.make_task(seed), rng_for(seed)) for seed in seeds]
    return EnvRunner(policy, config.env, 0, at_once, lockstep=config.lockstep).run_episodes(starts)


def shown_in(episode):
    return [turn.step.observation.text for turn in episode.turns]
