"""Joining, meeting and failing, with real processes on loopback. JAX's cluster detection never runs."""

import ipaddress
import json
import socket

import jax
import pytest

from sibe_jax import InputError
from sibe_jax.parallel import launch
from sibe_jax.parallel.joining import connect
from sibe_jax.parallel.process import profiled
from tests.support.processes import free_address, outputs_of, run_together

PRELUDE = """
import json, os, sys, psutil
from sibe_jax import InputError
from sibe_jax.parallel import hosts
from sibe_jax.parallel.joining import connect

def listening():
    return [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
"""


def on_two_hosts(body):
    address = free_address()
    script = f"{PRELUDE}\nwith connect({address!r}, '2', sys.argv[1]):{body}"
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


def detecting(monkeypatch, found):
    asked = []

    def detect(*arguments):
        asked.append(arguments[4])
        return found

    monkeypatch.setattr(launch.clusters.ClusterEnv, "auto_detect_unset_distributed_params", detect)
    return asked


@pytest.mark.usefixtures("started")
@pytest.mark.parametrize(("cluster", "method"), [("slurm", "slurm"), ("tpu", "gcetpu"), ("gke", "gketpu")])
def test_a_cluster_is_asked_by_name_and_its_coordinator_binds_one_address(monkeypatch, cluster, method):
    address = free_address()
    asked = detecting(monkeypatch, (address, 4, 3, [1]))
    with pytest.raises(StopIteration) as stop:
        launch.join(None, None, None, cluster)
    arguments, keywords = stop.value.args
    assert asked == [method]
    assert method in [kind.name for kind in launch.clusters.ClusterEnv._cluster_types]
    assert arguments == (address, 4, 3, [1])
    assert (keywords["coordinator_bind_address"], keywords["cluster_detection_method"]) == (
        address,
        "deactivate",
    )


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
def test_wrong_flags_are_named(monkeypatch, flags, message):
    detecting(monkeypatch, (None,) * 4)
    with pytest.raises(InputError, match=message), connect(**flags):
        pass


@pytest.mark.usefixtures("started")
def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="free port"):
        launch.join(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0, None)


def test_the_profiler_writes_a_trace(tmp_path):
    with profiled(str(tmp_path / "trace")):
        jax.jit(lambda x: x @ x)(jax.numpy.eye(3)).block_until_ready()
    (trace,) = tmp_path.rglob("*.xplane.pb")
    assert b"jit__lambda" in trace.read_bytes()
