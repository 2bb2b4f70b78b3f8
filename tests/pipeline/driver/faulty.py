"""An implementation of int32 ADD with planted faults. A test is known by the length of its output.

plan.json, in the directory that FAULTY names, maps lengths (or "*") to faults. Each call is logged there.
"""

import ctypes
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

DIRECTORY = Path(os.environ.get("FAULTY", "."))


def add(graph, inputs):
    (name,) = graph.main.outputs
    total = sum(inputs.values())
    with (DIRECTORY / "calls").open("a") as calls:
        print(total.size, os.getpid(), file=calls)
    plan = json.loads((DIRECTORY / "plan.json").read_text())
    for fault in plan.get(str(total.size), plan.get("*", "")).split():
        if fault == "once":
            if (marker := DIRECTORY / f"once-{total.size}").exists():
                break
            marker.touch()
        elif fault == "wrong":
            total = total ^ 1
        else:
            globals()[fault]()
    return {name: total}


def slow():
    time.sleep(0.05)


def wait_for_dashboard():
    while "Dask dashboard" not in (DIRECTORY / "process-0.log").read_text():
        time.sleep(0.05)


def wait_for_release():
    while not (DIRECTORY / "released").exists():
        time.sleep(0.05)


def exclusive():
    """Fails if another test runs at the same time."""
    (DIRECTORY / "busy").mkdir()
    time.sleep(0.02)
    (DIRECTORY / "busy").rmdir()


def chatter():
    print("chatter " * 20_000)


def hang():
    """Holding the GIL, with a daemon and a scratch file to leave behind."""
    daemon = subprocess.check_output("setsid sleep 600 >/dev/null & echo $!", shell=True, text=True)
    _, scratch = tempfile.mkstemp()
    (DIRECTORY / "partial").write_text(json.dumps([os.getpid(), int(daemon), scratch]))
    (DIRECTORY / "partial").rename(DIRECTORY / "hanging")
    print("waiting for the board")
    ctypes.PyDLL(None).sleep(600)


def segfault():
    print("about to touch address 0")
    ctypes.string_at(0)


def exit():
    os._exit(0)


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def hog():
    np.ones(4 << 30, np.uint8)


def kill_worker():
    next(parent for parent in psutil.Process().parents() if "dask" in parent.cmdline()).kill()
    time.sleep(600)
