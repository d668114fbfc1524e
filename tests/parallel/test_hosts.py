"""Joining, meeting and failing, with real processes on loopback. JAX's cluster detection never runs."""

import ipaddress
import json
import os
import socket
from unittest import mock

import jax
import numpy as np
import pytest

from sibe_jax import InputError
from sibe_jax.parallel import devices, launch
from sibe_jax.parallel.joining import connect
from sibe_jax.parallel.process import profiled
from sibe_jax.store.checkpoints import Checkpoints
from tests.support.processes import free_address, outputs_of, run_together

PRELUDE = """
import json, os, sys, psutil
from unittest import mock
from sibe_jax import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.joining import connect
from sibe_jax.parallel.process import start_jax

def listening():
    return [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
"""


def on_two_hosts(body):
    address = free_address()
    script = (
        f"{PRELUDE}\nimport jax\nwith connect({address!r}, '2', sys.argv[1]), jax.thread_guard(True):{body}"
    )
    return address, [["-c", script, host] for host in (0, 1)]


def test_one_host_needs_no_jax():
    script = """
with connect(), hosts.alone():
    hosts.barrier("here")
    print(hosts.count(), hosts.is_writer(), hosts.from_writer(3), "jax" in sys.modules)
"""
    assert outputs_of([["-c", PRELUDE + script]]) == ["1 True 3 False\n"]


def test_hosts_meet_share_and_listen_only_on_loopback():
    address, commands = on_two_hosts("""
    import numpy as np
    from sibe_jax.parallel.mesh import fetch, join_shares, mesh, place
    rows = np.arange(10).reshape(5, 2)
    seen = {"hosts": hosts.count(), "writer": hosts.is_writer(), "devices": mesh().size}
    if hosts.is_writer():
        with hosts.alone():
            hosts.barrier("that no other host reaches")
            seen["alone"] = [hosts.count(), mesh().size, int(place(rows[:4], "batches").sum())]
    seen["told"] = hosts.from_writer({"by": sys.argv[1]})
    seen["fetched"] = fetch(place(rows[:4], "batches")).tolist()
    seen["joined"] = join_shares(rows[hosts.index() :: 2], 5).tolist()
    # As on a TPU, whose order of processes is not the hosts'.
    with mock.patch.object(hosts, "index", lambda: 1 - jax.process_index()):
        assert (join_shares(rows[hosts.index() :: 2], 5) == rows).all()
    jax.config.update("jax_compilation_cache_dir", None)
    start_jax()
    assert jax.config.jax_compilation_cache_dir is None
    print(json.dumps([seen, listening()]))
""")
    found = [json.loads(text.splitlines()[-1]) for text in outputs_of(commands, devices=2)]
    rows = [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    both = {"hosts": 2, "devices": 4, "told": {"by": "0"}, "fetched": rows[:4], "joined": rows}
    assert found[0][0] == both | {"writer": True, "alone": [1, 2, 28]}
    assert found[1][0] == both | {"writer": False}
    assert int(address.split(":")[1]) in [port for _, port in found[0][1]]
    for name, _ in found[0][1] + found[1][1]:
        assert ipaddress.ip_address(name.removeprefix("::ffff:")).is_loopback


def test_slurm_tasks_search_for_neighbours_from_one_thread_and_agree_with_brute_force():
    script = """
import jax, numpy as np
from sibe_jax.core.graph.approximate import approximate_neighbours
from sibe_jax.core.graph.search import nearest
from sibe_jax.core.vectors import unit_rows
from sibe_jax.settings import GraphSettings

os.environ["SLURM_PROCID"] = os.environ["SLURM_LOCALID"] = sys.argv[1]
x = unit_rows(np.random.default_rng(0).normal(size=(2100, 8))).astype(np.float32)
with connect(cluster="slurm"), jax.thread_guard(True):
    exact = nearest(x, x, 4, np.arange(len(x)))
    facts = approximate_neighbours(x, np.zeros(len(x), int), GraphSettings(neighbours=3))[1]
np.testing.assert_allclose(exact.cosines, -np.sort(-x @ x.T)[:, :4], atol=1e-6)
assert facts["recall"] > 0.95
"""
    slurm = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_STEP_NODELIST": "127.0.0.1"}
    commands = [["-c", PRELUDE + script, task] for task in (0, 1)]
    outputs_of(commands, **slurm, JAX_COORDINATOR_PORT=free_address().split(":")[1])


def test_hosts_write_their_own_shards_in_the_background_and_one_process_resumes(tmp_path):
    _, commands = on_two_hosts(f"""
    import numpy as np
    from pathlib import Path
    from sibe_jax.parallel import mesh
    from sibe_jax.store.checkpoints import Checkpoints
    mesh.multihost_utils = "nothing is gathered"
    checkpoints = Checkpoints(Path({str(tmp_path)!r}), 0)
    for step in (1, 2):
        split = mesh.place(step * np.arange(8, dtype=np.float32), "weights")
        state = split, mesh.place(np.float32(step), "replicated"), np.ones(3)
        checkpoints.save(step, state, background=True)
        split.delete()
        checkpoints.wait()
""")
    outputs_of(commands, devices=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["latest.json", "step-2"]
    assert len(list(tmp_path.glob("step-2/ocdbt.process_*"))) == 2
    step, arrays = Checkpoints(tmp_path, 0).restore((np.zeros(8, np.float32), np.float32(0), np.zeros(3)))
    assert (step, *(x.tolist() for x in arrays)) == (2, list(range(0, 16, 2)), 2, [1, 1, 1])


@pytest.mark.parametrize(
    ("failing", "fault", "waiting", "message"),
    [
        (0, "raise InputError('No room.')", "hosts.barrier('next')", "Host 0 stopped: No room."),
        (1, "1 / 0", "fetch(place(np.zeros(2), 'batches'))", "Host 1 stopped: division by zero"),
        (
            1,
            "hosts.barrier('this')",
            "hosts.barrier('that')",
            "reached 'this' while the writer reached 'that'",
        ),
    ],
)
def test_an_error_on_one_host_ends_both(failing, fault, waiting, message):
    _, commands = on_two_hosts(f"""
    import numpy as np
    from sibe_jax.parallel.mesh import fetch, place
    if hosts.index() == {failing}:
        {fault}
    else:
        {waiting}
""")
    for process in run_together(commands):
        assert process.returncode == 1
        assert message in process.stderr


@pytest.fixture
def started(monkeypatch):
    """Stands in for jax.distributed.initialize, and ends the joining there with its arguments."""

    def initialize(*arguments, **keywords):
        raise StopIteration(arguments, keywords)

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(os, "environ", {})


SLURM = {"JOB_ID": 7, "NTASKS": 8, "PROCID": 7, "LOCALID": 3, "STEP_NODELIST": "127.0.0.[1-2,5],other"}


@pytest.mark.usefixtures("started")
@pytest.mark.parametrize(
    ("variables", "gpu"),
    [
        ({"SLURM_STEP_NUM_NODES": "2"}, 3),
        ({"SLURM_STEP_NUM_NODES": "8"}, None),
        ({"SLURM_STEP_NUM_NODES": "2", "SLURM_GPUS_PER_TASK": "1"}, None),
        ({"SLURM_STEP_NUM_NODES": "2", "JAX_LOCAL_DEVICE_IDS": "0,1"}, None),
    ],
)
def test_a_slurm_task_takes_one_gpu_only_if_it_shares_them(variables, gpu):
    os.environ |= {f"SLURM_{name}": str(value) for name, value in SLURM.items()} | variables
    with pytest.raises(StopIteration) as stop:
        launch.join(None, None, None, "slurm")
    arguments, keywords = stop.value.args
    assert arguments == ("127.0.0.1:61447", 8, 7, gpu)
    assert keywords["coordinator_bind_address"] == arguments[0]
    assert keywords["cluster_detection_method"] == "deactivate"


@pytest.mark.usefixtures("started")
@pytest.mark.parametrize("cluster", ["tpu", "gke"])
def test_other_clusters_are_left_to_jax_and_their_coordinator_binds_one_address(cluster, monkeypatch):
    with pytest.raises(StopIteration) as stop:
        launch.join(None, None, None, cluster)
    arguments, keywords = stop.value.args
    assert arguments == (None,) * 3 and "cluster_detection_method" not in keywords
    assert (
        keywords["coordinator_bind_address"] == f"{socket.gethostname()}:{os.environ['JAX_COORDINATOR_PORT']}"
    )
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock(side_effect=ValueError("no address")))
    with pytest.raises(InputError, match=f"No {cluster} job"):
        launch.join(None, None, None, cluster)


@pytest.mark.usefixtures("started")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"hosts": "2"}, "three flags"),
        ({"coordinator": "127.0.0.1:1234", "hosts": "2", "host_id": "2"}, "below --hosts"),
        ({"coordinator": "127.0.0.1:1234", "hosts": "two", "host_id": "0"}, "--hosts must be a whole number"),
        ({"coordinator": "127.0.0.1", "hosts": "2", "host_id": "0"}, "ADDRESS:PORT"),
        ({"cluster": "pbs"}, "Unknown --cluster"),
        ({"cluster": "slurm"}, "No slurm job"),
    ],
)
def test_wrong_flags_are_named(flags, message):
    with pytest.raises(InputError, match=message), connect(**flags):
        pass


@pytest.mark.usefixtures("started")
def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="free port"):
        launch.join(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0, None)


@pytest.mark.parametrize(("platforms", "remedy"), [("cpu", "JAX_PLATFORMS=cpu"), ("", "`cuda12`")])
def test_the_devices_are_named_and_so_is_an_unused_gpu(tmp_path, monkeypatch, platforms, remedy):
    monkeypatch.setattr(devices, "log", log := mock.Mock())
    monkeypatch.setenv("PATH", str(tmp_path))
    devices.announce_devices()
    assert log.info.call_args.args[1] == "cpu: 1 x cpu" and not log.warning.called
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla V100 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.announce_devices()
    assert log.warning.call_args.args[1] == "Tesla V100" and remedy in log.warning.call_args.args[2]


def test_the_profiler_writes_a_trace(tmp_path):
    with profiled(str(tmp_path / "trace")):
        jax.jit(lambda x: x @ x)(jax.numpy.eye(3)).block_until_ready()
    (trace,) = tmp_path.rglob("*.xplane.pb")
    assert b"jit__lambda" in trace.read_bytes()
