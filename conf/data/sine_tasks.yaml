_target_: qtorch.data.sine_tasks.SineTasks
batch_size: 4 # tasks
support: 5
query: 10
seed: ${seed}
