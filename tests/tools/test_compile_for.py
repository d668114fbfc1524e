"""The counts of compiled programs, and a small case through XLA's GPU compiler where that is installed."""

import importlib.util
from pathlib import Path

import pytest

from tests.support.commands import read
from tests.support.processes import outputs_of
from tools import compile_for
from tools.compiling.counting import Program

LOOP = """
%picked (a: bf16[5,8,16], i: s32[]) -> bf16[8,16] {
  %a = bf16[5,8,16]{2,1,0} parameter(0)
  %i = s32[] parameter(1)
  %one = bf16[1,8,16]{2,1,0} dynamic-slice(%a, %i, %i, %i), dynamic_slice_sizes={1,8,16}
  ROOT %flat = bf16[8,16]{1,0} bitcast(%one)
}

%body (p: (bf16[5,8,16], s32[])) -> f32[8,8] {
  %p = (bf16[5,8,16]{2,1,0}, s32[]) parameter(0)
  %stack = bf16[5,8,16]{2,1,0} get-tuple-element(%p), index=0
  %n = s32[] get-tuple-element(%p), index=1
  %layer = bf16[8,16]{1,0} fusion(%stack, %n), kind=kLoop, calls=%picked
  ROOT %product = f32[8,8]{1,0} dot(%layer, %layer), lhs_contracting_dims={1}, rhs_contracting_dims={1}
}

ENTRY %main (x: (bf16[5,8,16], s32[])) -> f32[8,8] {
  %x = (bf16[5,8,16]{2,1,0}, s32[]) parameter(0)
  %loop = f32[8,8]{1,0} while(%x), body=%body, backend_config={"known_trip_count":{"n":"5"}}
  %sum = f32[8,8]{1,0} all-reduce-start(%loop), replica_groups={}
  ROOT %summed = f32[8,8]{1,0} all-reduce-done(%sum)
}
"""


def test_a_loop_counts_by_its_trips_and_a_stack_by_the_slice_that_is_read():
    assert list(Program(LOOP).kernels()) == [
        ("layer", "other", 5, 5 * (256 + 4 + 256), 0, 0),
        ("product", "matmul", 5, 5 * (2 * 256 + 256), 5 * 2 * 8 * 8 * 16, 0),
        ("sum", "collective", 1, 2 * 256, 0, 0),
    ]


@pytest.mark.parametrize("flag", ["--device=a100", "--programs=encode,lda", "--layouts=3", "--layers=1"])
def test_a_wrong_flag_is_named(flag, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with pytest.raises(SystemExit, match=flag.partition("=")[0]):
        compile_for.COMMAND.main(["--device=h100", f"--output={tmp_path}", flag])


@pytest.mark.skipif(not importlib.util.find_spec("jax_cuda13_plugin"), reason="`make compile` runs this")
@pytest.mark.usefixtures("optimised")
def test_every_program_compiles_for_two_hosts_of_h100s(tmp_path):
    flags = "--device=h100", f"--output={tmp_path}", "--layers=2", "--messages=2000", "--layouts=2x4"
    outputs_of([[Path(compile_for.__file__), *flags]])
    rows = {row["program"]: row for row in read(tmp_path / "table.csv")}
    assert len(rows) == len(list(tmp_path.glob("*.hlo"))) == 7
    with_collectives = {name for name, row in rows.items() if int(row["collectives"])}
    assert with_collectives == {"finetune", "sibegnn", "sibegnn-paper"}
    # A twelfth of RoBERTa-large's 80 GB, and no matrix of attention's scores.
    assert 4 < float(rows["encode"]["GB moved"]) < 80 / 12
    encode = (tmp_path / "encode-2x4.hlo").read_text()
    assert "mosaic_gpu" in encode and "512,512]" not in encode
