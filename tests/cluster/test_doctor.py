"""The whole of `doctor`. The faults that it must find are in tests/tools/test_doctor.py."""

import json
import os
import subprocess
from pathlib import Path

from support import COMMAND
from turnlab.policies.config import VLLM_PYTHON

ABSENT = "import sys\nsys.modules.update(dict.fromkeys(['textworld', 'jericho', 'playwright', 'miniwob']))\n"
OFFLINE = ["unshare", "--net", "sh", "-c", 'python3 -c "$0" && exec "$@"']
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 0x41))"


def test_doctor_passes_with_no_network_textworld_or_browser(tmp_path):
    Path("sitecustomize.py").write_text(ABSENT)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    command = [*OFFLINE, LOOPBACK_UP, *COMMAND, "doctor", "out=found", "scratch=scratch"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]

    assert ([path.name for path in Path("found").iterdir()], list(Path("scratch").iterdir())) == (["doctor.json"], [])
    record = json.loads(Path("found/doctor.json").read_text())
    checks = record["checks"]
    assert (record["passed"], record["finished"]) == (True, True)
    untried = {name for name, check in checks.items() if check["status"] == "not_tried"}
    assert untried - {"GPU"} == {"several nodes"} | (set() if VLLM_PYTHON in os.environ else {"vLLM"})
    assert all(f"not tried  {name}: " in done.stdout for name in untried)
    assert checks["vLLM"]["figures"].get("starts", 1) == 1
    assert checks["speed"]["figures"]["trained_tokens_per_second"] > 0
