"""`python studies/run.py [VERB] key=value ...` is the `turnlab` command, for a checkout."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    venv = Path(__file__).resolve().parent.parent / ".venv"
    if find_spec("turnlab") is None:
        if not (venv / "bin" / "python").exists() or Path(sys.prefix).resolve() == venv.resolve():
            sys.exit("turnlab is not installed. Run `make setup` first.")
        os.execv(venv / "bin" / "python", [str(venv / "bin" / "python"), *sys.argv])

    from turnlab.cli import main

    sys.exit(main())
