"""Starts jax.distributed, listening on no more addresses than it needs."""

import socket

import jax
import numpy as np
from jax._src import clusters, distributed, xla_bridge
from jaxlib import _jax

from sibe_jax.errors import InputError
from sibe_jax.parallel.mesh import mesh, place

# JAX's name for each way of finding the other hosts.
CLUSTERS = {"slurm": "slurm", "tpu": "gcetpu", "gke": "gketpu"}
_JOIN_SECONDS = 300


def join(
    coordinator: str | None, hosts: int | str | None, host_id: int | str | None, cluster: str | None
) -> None:
    devices = None
    if cluster is not None:
        if cluster not in CLUSTERS:
            raise InputError(f"Unknown --cluster {cluster!r}: use one of {', '.join(CLUSTERS)}.")
        # `initialize` could detect these itself, but its coordinator would then listen on every address.
        coordinator, hosts, host_id, devices = clusters.ClusterEnv.auto_detect_unset_distributed_params(
            coordinator,
            _whole("hosts", hosts),
            _whole("host_id", host_id),
            None,
            CLUSTERS[cluster],
            _JOIN_SECONDS,
        )
    hosts, host_id = _whole("hosts", hosts), _whole("host_id", host_id)
    if coordinator is None or hosts is None or host_id is None:
        problem = f"No {cluster} job was found" if cluster else "Several hosts need three flags"
        raise InputError(f"{problem}: give --coordinator=ADDRESS:PORT, --hosts and --host_id.")
    if host_id >= hosts:
        raise InputError(f"--host_id counts from 0, so it must be below --hosts ({hosts}), not {host_id}.")
    own_address = _route_to(coordinator, listen=host_id == 0)
    # JAX would swallow SIGTERM, for a notice of preemption that nothing here reads.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        hosts,
        host_id,
        devices,
        cluster_detection_method="deactivate",
        initialization_timeout=_JOIN_SECONDS,
        coordinator_bind_address=coordinator,
    )
    _use_gloo_on(own_address)
    # CPU collectives allow their first meeting only 30 seconds, so it is held while the hosts are in step.
    jax.jit(lambda x: x.sum())(place(np.zeros(mesh().size, np.float32), "batches")).block_until_ready()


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
