"""What a plain `import qtorch` gives, each in a new process."""

import os
import subprocess
import sys

import pytest


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_every_package_is_an_attribute_and_none_loads_torch_early():
    code = """
import sys, qtorch
assert "torch" not in sys.modules
qtorch.runs.load, qtorch.tasks.Study, qtorch.data.Table, qtorch.baselines.Perceptron
print([hook for hook in sys.meta_path if "qtorch" in type(hook).__module__])
"""
    assert python(code) == "[]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_forked_before_the_first_call_uses_one_thread():
    """It would hang in the thread pool that torch had started in its parent."""
    code = """
import os, qtorch, torch
torch.set_num_threads(2)
if os.fork():
    os.wait()
else:
    from qtorch.support.numba import threads
    print(threads.available())
"""
    assert python(code) == "1"
