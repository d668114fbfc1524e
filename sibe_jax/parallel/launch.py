"""Starts jax.distributed, listening on no more addresses than it needs."""

import os
import re
import socket

import jax
import numpy as np
from jax._src import distributed, xla_bridge
from jaxlib import _jax

from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import mesh, place

CLUSTERS = ("slurm", "tpu", "gke")
_JOIN_SECONDS = 300
_PORT = "8476"
_THREE_FLAGS = "give --coordinator=ADDRESS:PORT, --hosts and --host_id"


def join(
    coordinator: str | None, hosts: int | str | None, host_id: int | str | None, cluster: str | None
) -> None:
    if cluster not in (None, *CLUSTERS):
        raise InputError(f"Unknown --cluster {cluster!r}: use one of {', '.join(CLUSTERS)}.")
    hosts, host_id = _whole("hosts", hosts), _whole("host_id", host_id)
    # JAX would swallow SIGTERM, for a notice of preemption that nothing here reads.
    jax.config.update("jax_enable_preemption_service", False)
    if cluster == "slurm":
        _join_slurm(coordinator, hosts, host_id)
    elif coordinator is not None and hosts is not None and host_id is not None:
        _join_at(coordinator, hosts, host_id)
    elif cluster is not None:
        _join_detected(coordinator, hosts, host_id, cluster)
    else:
        raise InputError(f"Several hosts need three flags: {_THREE_FLAGS}.")
    # CPU collectives allow their first meeting only 30 seconds, so it is held while the hosts are in step.
    jax.jit(lambda x: x.sum())(place(np.zeros(mesh().size, np.float32), "batches")).block_until_ready()


def _join_at(coordinator: str, hosts: int, host_id: int, gpu: int | None = None) -> None:
    """With no `gpu`, this process takes those in JAX_LOCAL_DEVICE_IDS, or else all that it can see."""
    if host_id >= hosts:
        raise InputError(f"--host_id counts from 0, so it must be below --hosts ({hosts}), not {host_id}.")
    own_address = _route_to(coordinator, listen=host_id == 0)
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_id,
        gpu,
        cluster_detection_method="deactivate",
        initialization_timeout=_JOIN_SECONDS,
        coordinator_bind_address=coordinator,
    )
    _use_gloo_on(own_address)


def _join_slurm(coordinator: str | None, hosts: int | None, host_id: int | None) -> None:
    """JAX's own detection would listen on every address, and give a node's only task just one of its GPUs."""
    try:
        job, tasks, task, on_node = (
            int(os.environ[f"SLURM_{name}"]) for name in ("JOB_ID", "NTASKS", "PROCID", "LOCALID")
        )
        nodes = os.environ["SLURM_STEP_NODELIST"]
    except KeyError as missing:
        raise InputError(
            f"No slurm job was found, since {missing} is not set: start sibe with srun, or leave out"
            f" --cluster and {_THREE_FLAGS}."
        ) from None
    # The first of "gpu[03-05,09],big7" is gpu03. Jobs that share a node get different ports.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
    coordinator = coordinator or f"{first}:{os.environ.get('JAX_COORDINATOR_PORT', 61440 + job % 4096)}"
    alone_on_node = os.environ.get("SLURM_STEP_NUM_NODES") == str(tasks)
    has_own_gpus = alone_on_node or bool({"JAX_LOCAL_DEVICE_IDS", "SLURM_GPUS_PER_TASK"} & os.environ.keys())
    _join_at(
        coordinator, hosts or tasks, task if host_id is None else host_id, None if has_own_gpus else on_node
    )


def _join_detected(coordinator: str | None, hosts: int | None, host_id: int | None, cluster: str) -> None:
    """JAX recognises a TPU VM, TPUs on GKE, and an indexed Kubernetes job with any devices."""
    own_address = f"{socket.gethostname()}:{os.environ.setdefault('JAX_COORDINATOR_PORT', _PORT)}"
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host_id,
            initialization_timeout=_JOIN_SECONDS,
            # Only host 0 listens.
            coordinator_bind_address=coordinator or own_address,
        )
    except (ValueError, RuntimeError) as error:
        needs = " Without TPUs it needs an indexed job, and `pip install 'jax[k8s]'`." * (cluster == "gke")
        raise InputError(f"No {cluster} job was found ({error}): {_THREE_FLAGS}.{needs}") from None


def _whole(name: str, value: int | str | None) -> int | None:
    if value is not None and not str(value).isdecimal():
        raise InputError(f"--{name} must be a whole number, not {value!r}.")
    return None if value is None else int(value)


def _route_to(coordinator: str, listen: bool) -> str:
    """This host's address on the coordinator's network. JAX would crash on an address that it can't use."""
    name, _, port = coordinator.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator is the first host's ADDRESS:PORT, not {coordinator!r}.")
    try:
        family, *_, address = socket.getaddrinfo(name.strip("[]"), port)[0]
        if listen:
            socket.create_server(address, family=family).close()
        # Connecting a datagram socket picks the route, and sends nothing.
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(address)
            return route.getsockname()[0]
    except OSError as error:
        raise InputError(
            f"--coordinator={coordinator} can't be used ({error}): give the first host and a free port."
        ) from None


def _use_gloo_on(address: str) -> None:
    """Left alone, CPU collectives listen wherever the host's name points, even in a run on loopback."""

    def cpu_client() -> _jax.Client:
        client = distributed.global_state.client
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)
