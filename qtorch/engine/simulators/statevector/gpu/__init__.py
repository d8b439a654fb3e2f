"""The state-vector simulator for NVIDIA GPUs.

The host plans a segment once (`rounds`, `placement`, `schedule`). The Triton code (`kernels`) reads
that plan as data, and `runner` launches it. `selfcheck` decides whether all that works on a card,
and only then is Triton imported.
"""
