"""Real processes that stand for hosts, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def run_together(commands, devices=1, **variables):
    """Runs Python with each list of arguments at once. Gives each one's status, output and errors."""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), **variables}
    with contextlib.ExitStack() as stack:
        started = []
        for words in commands:
            # Unlike a pipe, a file can't fill up while another process is awaited.
            out, err = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            process = subprocess.Popen(
                [sys.executable, *map(str, words)], env=environment, stdout=out, stderr=err
            )
            stack.callback(process.kill)
            started.append((process, out, err))
        return [
            subprocess.CompletedProcess(p.args, p.wait(900), _text(out), _text(err))
            for p, out, err in started
        ]


def outputs_of(commands, devices=1, **variables):
    finished = run_together(commands, devices, **variables)
    for process in finished:
        assert process.returncode == 0, process.stderr
    return [process.stdout for process in finished]


def _text(file):
    file.seek(0)
    return file.read()
