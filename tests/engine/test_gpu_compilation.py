import os
import subprocess
import sys

import pytest


def test_kernels_compile_for_sm_90():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.engine.compile_for_hopper"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    assert set(done.stdout.split()) == {
        "bind",
        "unbind",
        "run_pass",
        "read_terms",
        "move_amplitudes",
    }
