defaults:
  - _self_
  - budget: default
  - data: digits
  - circuit: torchquantum
  - model: hybrid
  - trainer: cpu
  - logger: csv
  - experiment: hybrid_digits
  - optimizer: null # AdamW
  - launcher: null

name: ${hydra:runtime.choices.experiment}
description: ""
seed: 0
test: true # false leaves the test split untouched, as in tuning
objective: val/loss # picks the best epoch and the best trial
metric: ${facts.metric} # decides a comparison
maximise: [] # name a metric of your own here or below
minimise: []
checkpoint_seconds: 2 # epochs that are quicker than this do not each write last.ckpt
facts: {} # filled in from the data before the model is built

comparison: # read by -m
  trials: ${budget.trials} # 1 takes the middle of each range, and 0 the config's values
  seeds: ${budget.seeds}
  extensions: ${budget.extensions} # how often a range whose edge wins is extended
  doublings: ${budget.doublings} # how often the training of a model that still improves is doubled
  length: trainer.max_epochs # the setting that is doubled
  tolerance: null # the least difference that matters: 0.01 in shares and nats, or else 2%
  trial_overrides: [] # to shorten the trials
  space: {} # ranges for all models
  models: {} # name: {overrides, space, family, baseline, reference, budget (runs only under it)}
  only: [] # the names of the models to run; by default all
  pairs: [] # [model, rival]; by default each model meets each baseline
  columns: [] # metrics in the table; by default all test metrics
  plots: [] # {x, y, log_x, log_y}: one metric against another, a line per family

hydra:
  output_subdir: null # config.yaml is written by the run, and never over an earlier one
  run:
    dir: outputs/${hydra.runtime.choices.experiment}/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: ${hydra.run.dir}
  sweeper:
    _target_: hydra_plugins.qtorch_comparison.ComparisonSweeper
  hydra_logging:
    root:
      level: WARNING
  job_logging: # the run opens train.log itself, once it knows that the folder is its own
    handlers:
      file: {delay: true}
    root:
      handlers: [console]
    loggers:
      qiskit: {level: WARNING} # it reports on its passes as TorchQuantum is imported
  job:
    name: train
  help:
    template: |
      Train hybrid quantum models and compare them with classical baselines.

        experiment=NAME [KEY=VALUE ...]     train one model
        -m experiment=NAME [KEY=VALUE ...]  tune and compare all its models; writes report.html
        evaluate CHECKPOINT [--table FILE]  test metrics of a checkpoint
        predict CHECKPOINT [FILE]           predictions for a new file, or a series continued
        sample CHECKPOINT [-n COUNT]        new rows from a generative model
        translate CHECKPOINT SENTENCE       a translation by contextual_translation
        report FOLDER                       rebuild report.html
        --cfg job                           show every KEY and its value
        --config-dir FOLDER                 add your own configs

      Choices (a model of one study is given with its folder, as in model=shadows/mlp):

      $APP_CONFIG_GROUPS
