"""Devices that can only compile, and the rates that turn a program's counts into a time."""

import dataclasses
import importlib.util

import jax
from jax.experimental import topologies

from sibe_jax.errors import InputError

# One device, and two hosts of four.
LAYOUTS = ("1", "2x4")
# An H100 SXM, from OpenXLA's device specs.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 }
gpu_device_info {
  threads_per_block_limit: 1024
  threads_per_warp: 32
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  threads_per_core_limit: 2048
  core_count: 132
  fpus_per_core: 128
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  clock_rate_ghz: 1.98
  device_memory_size: 84942979072
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
"""


@dataclasses.dataclass(frozen=True)
class Target:
    platform: str
    # For each of `LAYOUTS`.
    topologies: tuple[str, str]
    bytes_per_second: float
    # FLOP/s of matmuls in bfloat16, and in full float32.
    narrow_rate: float
    wide_rate: float

    def devices(self, layout: str) -> list[jax.Device]:
        pod = LAYOUTS.index(layout)
        if self.platform == "tpu":
            if importlib.util.find_spec("libtpu") is None:
                raise InputError("Compiling for a TPU needs libtpu: pip install '.[tpu]'.")
            found = topologies.get_topology_desc(self.topologies[pod], "tpu").devices
            return found if pod else found[:1]
        try:
            return topologies.get_topology_desc(
                "h100", "cuda", target_config=_H100, topology=self.topologies[pod]
            ).devices
        except (NotImplementedError, RuntimeError) as error:
            raise InputError(
                f"XLA's GPU compiler can't be used ({error}): pip install '.[compile]'."
            ) from None


TARGETS = {
    # Bandwidth and bfloat16 are rates that an H100 reaches. The rest are the makers' peaks.
    "h100": Target("cuda", ("1x1x1", "1x2x4"), 3.0e12, 798e12, 67e12),
    # Full float32 takes six passes in bfloat16.
    "tpu-v5e": Target("tpu", ("v5e:2x2", "v5e:2x4"), 819e9, 197e12, 197e12 / 6),
}
