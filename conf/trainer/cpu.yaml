# Arguments of lightning.Trainer. Add others with +trainer.NAME=VALUE.
accelerator: cpu
devices: 1
max_epochs: 30
precision: 32-true
fast_dev_run: false
enable_progress_bar: true
enable_model_summary: false
num_sanity_val_steps: 0
inference_mode: false # meta-learning takes gradients while it is tested
callbacks: []
