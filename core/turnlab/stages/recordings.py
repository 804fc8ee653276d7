"""The stage `recordings`: people's MiniWoB recordings, turned into demonstrations."""

from pathlib import Path

from turnlab.config.run import RunConfig
from turnlab.data.files import DataPath
from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.stages.graph import Graph
from turnlab.stages.inputs import Inputs, StageResult, require_unchanged
from turnlab.store.files import write_lines
from turnlab.store.spec import Arguments


def add_recordings(graph: Graph, config: RunConfig) -> str:
    path, tasks = str(config.sft.recordings), config.env.task_settings()["task"].split("+")
    digest = graph.once(("recordings", path), DataPath(path).digest)
    args: Arguments = {"recordings": digest, "recordings_folder": path, "tasks": tasks, "count": config.sft.demos}
    return graph.add("recordings", {}, args, " and ".join(tasks), 5)


def run(stage: Inputs) -> StageResult:
    from turnlab.envs.miniwob.recordings import read_recordings

    path, count = stage.args["recordings_folder"], stage.args["count"]
    require_unchanged(path, DataPath(path).digest(), stage.args["recordings"])
    rows, unusable = read_recordings(Path(path), stage.args["tasks"])
    note = f"{len(unusable)} recording(s) cannot be used:" + "".join(f"\n- {n}: {why}" for n, why in unusable.items())
    if len(rows) < max(count, 1):
        found = f"{path} has {len(rows)} usable recordings of {' and '.join(stage.args['tasks'])}"
        asked = f", and sft.demos asks for {count}" if count else ""
        raise InputError(f"{found}{asked}. {note}" if unusable else f"{found}{asked}.")
    write_lines(stage.job.output, rows[: count or None])
    if unusable:
        warn_in_report("unusable_recordings", note)
    return {"episodes": count or len(rows), "unusable": unusable}
