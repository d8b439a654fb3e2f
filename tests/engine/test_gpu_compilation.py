"""The kernels compile for real cards, to the machine code that their speed depends on."""

import json
import os
import subprocess
import sys

import pytest


def compiled(capability, *layers):
    """The rows of `compile_kernels`. It needs a process in which Triton does not interpret."""
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.engine.compile_kernels", str(capability), *layers]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    return list(map(json.loads, done.stdout.splitlines()))


def test_a_pass_keeps_its_amplitudes_in_registers_on_sm_90():
    rows = compiled(90, "wide")
    assert {row["kernel"] for row in rows} == {"bind", "run_pass", "read_out", "unbind"}
    for row in (row for row in rows if row["kernel"] == "run_pass"):
        opcodes = row["opcodes"]
        n_states = 2 if row["backward"] else 1
        assert row["registers"] <= 128
        assert row["stack"] <= 64
        assert opcodes["HMMA"] == 16 * n_states  # runs of phases are on the tensor cores
        assert opcodes["BAR"] <= 7 * n_states  # 2 for an exchange, and the rest for such a run
        assert opcodes["STS"] <= 24 * n_states  # 16 for an exchange


def test_few_wires_compile_for_sm_80():
    rows = compiled(80, "narrow", "deterministic")
    assert {"one_tile_forward", "one_tile_backward", "unbind"} <= {row["kernel"] for row in rows}
