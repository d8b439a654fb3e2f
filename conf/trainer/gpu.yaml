defaults:
  - cpu
  - _self_

accelerator: gpu
callbacks: # replays steps as CUDA graphs where that is known to be valid; [] turns it off
  - _target_: qtorch.tasks.CaptureSteps
    trust: false # true also captures your own modules and callbacks; see docs/gpu.md
