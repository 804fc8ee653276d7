"""The command line, `turnlab [VERB] key=value ...`: it calls the verb, and turns errors into exit statuses."""

import errno
import io
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata

from turnlab import redaction
from turnlab.cli.arguments import VERBS, help_text, parse
from turnlab.errors import InputError, StageFailed, unknown
from turnlab.log import filtered_output, logger, notify


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    words = [*(sys.argv[1:] if argv is None else argv)]
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an ASCII terminal must not end a study
    with filtered_output():
        if not words or {"-h", "--help", "help"} & set(words):
            if words and words[0] not in (*VERBS, "-h", "--help", "help") and "=" not in words[0]:
                return _status_of(words[:1])  # which refuses the verb
            print(help_text(next((word for word in words if word in VERBS), None)))
            return 0 if words else 2
        if words == ["--version"]:
            print(f"turnlab {metadata.version('turnlab')}")
            return 0
        return _status_of(words)


def _status_of(words: list[str]) -> int:
    """Run the verb, and report any error that it raises."""
    redaction.known.update(redaction.secrets_in(redaction.settings_in_words(words)))
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _run_verb("run", words) if "=" in words[0] else _run_verb(words[0], words[1:])
    except InputError as error:
        notify(str(error))
        return 2
    except StageFailed:
        pass
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        notify(f"{error}. Free some space, and run the command again." if is_disk_full else str(error))
    except KeyboardInterrupt:
        notify("stopped. The same command carries on from here. Any SLURM jobs go on meanwhile, until `cancel`.")
        return 130
    except Exception:  # Python would print it too, but without hiding secrets
        logger.error(traceback.format_exc())
    finally:
        signal.signal(signal.SIGTERM, previous)
        redaction.known.clear()
    return 1


def _run_verb(name: str, words: list[str]) -> int:
    if name not in VERBS:
        raise InputError(f"{unknown('verb', name, VERBS)} Settings are written as key=value; see --help.")
    from turnlab.config.registry import fresh_user_code

    verb = VERBS[name]
    function = pkgutil.resolve_name(f"turnlab.cli.{verb.function}")
    with fresh_user_code():
        return int(function(words if verb.operands else parse(words, *verb.keys)))
