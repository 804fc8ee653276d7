"""Puts the reason that a stage failed into one line."""

import bdb
import traceback

from turnlab.errors import InputError
from turnlab.plugins.usercode import located
from turnlab.store.jobs import Job

LESS_MEMORY = "Lower policy.batch_tokens, policy.batch_episodes or launcher.workers."


def explain(error: BaseException, job: Job) -> str:
    chain = "".join(traceback.format_exception(error))  # libraries wrap the system's error in their own
    if "No space left on device" in chain or "Disk quota exceeded" in chain:
        return f"the disk is full, or over its quota, at {job.files}. Free some space, or set scratch= or keep=none."
    if isinstance(error, bdb.BdbQuit):
        return f"a breakpoint needs launcher=inline: {located(error)}"
    return str(error) if isinstance(error, InputError) else located(error)
