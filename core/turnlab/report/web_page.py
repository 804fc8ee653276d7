"""A report as one HTML file, which needs no other file and no network."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from turnlab.report import maths
from turnlab.report.page import Page
from turnlab.report.view import View
from turnlab.store.results import RunResult


def render(page: Page, folder: Path) -> str:
    images = {name: base64.b64encode((folder / f"{name}.png").read_bytes()).decode() for name in page.figures}
    script = Path(__file__).with_name("viewer.js").read_text(encoding="utf-8")
    # The page's policy lets this one script run, and no other.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return filled("page.html", page=page, images=images, script=Markup(script), script_hash=script_hash)


def filled(template: str, **values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters["with_maths"] = _with_maths
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template(template).render(**values)


def _with_maths(text: str) -> Markup:
    def image(formula: str) -> str:
        svg, depth = maths.as_image(formula)
        tag = Markup('<img src="data:image/svg+xml;base64,{}" alt="{}" style="vertical-align: -{}pt">')
        return tag.format(svg, formula, f"{depth:g}")

    return Markup(maths.converted(text, escape, image))


def viewer_data(view: View) -> list[dict[str, Any]]:
    """For viewer.js: the arms that have any training episodes, with their runs."""
    runs: dict[str, list[dict[str, Any]]] = {arm: [] for arm in view.arms}
    for run in (run for run in view.results.runs if run.rollouts):
        updates = [excerpt | {"batch": _batch(run, excerpt["update"])} for excerpt in run.rollouts]
        runs[run.arm].append({"seed": run.seed, "updates": updates})
    return [{"name": maths.converted(view.arm(arm)), "runs": own} for arm, own in runs.items() if own]


def _batch(run: RunResult, update: int) -> str:
    """Whether the few episodes on show are like the rest."""
    if update >= len(run.curve.get("reward", [])):
        return ""
    reward, success = (run.curve[name][update] or 0 for name in ("reward", "success"))
    return f"In this update's whole batch, the mean return was {reward:.3g}, and {success:.0%} of episodes were won."
