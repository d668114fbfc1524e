"""Says which devices a run computes on, and when it leaves a GPU unused."""

import collections
import os
import re
import subprocess

import jax

from sibe_jax.parallel.progress import log


def describe_devices() -> str:
    """Returns a line such as "gpu: 8 x NVIDIA H100 on 2 hosts"."""
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    listed = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    on_hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{jax.default_backend()}: {listed}{on_hosts}"


def announce_devices() -> None:
    log.info("JAX backend and devices: %s", describe_devices())
    if jax.default_backend() == "cpu" and (gpus := _nvidia_gpus()):
        log.warning("This machine's GPU (%s) is not used: %s.", gpus[0], _remedy())


def _nvidia_gpus() -> list[str]:
    """The driver knows of them even where JAX was installed without CUDA."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10).stdout
    except OSError, subprocess.TimeoutExpired:
        return []
    return re.findall(r"^GPU \d+: (.+?)(?: \(UUID.*)?$", listing, re.MULTILINE)


def _remedy() -> str:
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return "JAX_PLATFORMS=cpu rules it out"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it"
    return "install sibe-jax with the extra `cuda`, or `cuda12` for a V100 or a driver older than 580"
