# @package _global_
defaults:
  - override /data: bit_strings
  - override /circuit: born_ansatz
  - override /model: generative/born
  - _self_

description: >-
  Learn a distribution over bit strings: Born machines against independent bits, a Chow-Liu tree, a
  restricted Boltzmann machine and an autoregressive net. The scores are the squared maximum mean
  discrepancy from held-out rows, and their negative log-likelihood in nats where it is tractable.

metric: test/mmd
minimise: [mmd]

# Settings and ranges by the number of bits in a row: up to 10, up to 16, and more.
size: ${sizes.${oc.select:facts.width,tiny}}
sizes:
  tiny:
    simulator: statevector
    depth: 12
    iqp_order: 4
    batch: 512
    samples: 10000
    lr: {born: 0.05, iqp: 0.02, rbm: 0.05, autoregressive: 0.01}
    ranges:
      depth: [8, 24]
      born: [0.02, 0.2]
      iqp: [5.0e-3, 5.0e-2]
      rbm: [0.02, 0.3]
      autoregressive: [3.0e-3, 3.0e-2]
    mmd_budget: ${budget.name}
    boltzmann:
      overrides: [model=generative/boltzmann]
      space: {model.net.l2: {log: [1.0e-6, 1.0e-3]}}
  narrow:
    simulator: statevector
    depth: 12
    iqp_order: 4
    batch: 512
    samples: 10000
    lr: {born: 0.05, iqp: 0.005, rbm: 0.2, autoregressive: 0.01}
    ranges:
      depth: [8, 24]
      born: [0.02, 0.2]
      iqp: [1.0e-3, 2.0e-2]
      rbm: [0.05, 0.5]
      autoregressive: [3.0e-3, 3.0e-2]
    mmd_budget: ${budget.name}
    boltzmann: null
  wide:
    simulator: mps
    depth: 2
    iqp_order: 2
    batch: 256
    samples: 2000
    lr: {born: 0.02, iqp: 0.001, rbm: 0.1, autoregressive: 0.005}
    ranges:
      depth: [1, 3]
      born: [5.0e-3, 5.0e-2]
      iqp: [4.0e-4, 4.0e-3]
      rbm: [0.04, 0.4]
      autoregressive: [2.0e-3, 2.0e-2]
    mmd_budget: full # on a chain, its sampled gradient needs many steps
    boltzmann: null

data:
  batch_size: ${size.batch}

circuit:
  n_wires: ${facts.n_wires}
  depth: ${size.depth}

model:
  _target_: qtorch.tasks.generative.task.Generative
  n_conditions: ${facts.n_conditions}
  sigma: null # the kernel's bandwidths; by default three that suit the number of bits
  masks: 6000
  samples: ${size.samples}
  seed: ${seed}

trainer:
  max_epochs: 100

born_space:
  model.lr: {log: "${size.ranges.born}"}
  circuit.depth: {linear: "${size.ranges.depth}"}

comparison:
  trial_overrides: [trainer.max_epochs=12]
  columns: [test/mmd, test/nll]
  models:
    Born: {space: "${born_space}"}
    Born by MMD:
      overrides: [model.net.loss=mmd]
      space: ${born_space}
      budget: ${size.mmd_budget}
    IQP:
      overrides: [model=generative/iqp]
      space:
        model.lr: {log: "${size.ranges.iqp}"}
        model.net.spread: {log: [0.3, 1.0]}
    QBM: ${size.boltzmann}
    independent:
      overrides: [model=generative/independent]
      space: {model.net.pseudocount: {log: [0.01, 3.0]}}
      baseline: true
      reference: trivial
    Chow-Liu:
      overrides: [model=generative/chow_liu]
      space: {model.net.pseudocount: {log: [0.01, 3.0]}}
      baseline: true
    RBM:
      overrides: [model=generative/rbm]
      space:
        model.lr: {log: "${size.ranges.rbm}"}
        model.net.hidden: {log: [32, 128]}
      baseline: true
    autoregressive:
      overrides: [model=generative/autoregressive]
      space:
        model.lr: {log: "${size.ranges.autoregressive}"}
        model.weight_decay: {log: [0.01, 1.0]}
      baseline: true
    fresh sample:
      overrides:
        - model=generative/fresh_sample
        - model._target_=qtorch.tasks.generative.fresh_sample.FreshSample
      reference: best
