_target_: lightning.pytorch.loggers.WandbLogger
project: qtorch
entity: null
name: null # by default the job's folder within a comparison
group: null # by default the experiment, and the comparison's folder
offline: false
