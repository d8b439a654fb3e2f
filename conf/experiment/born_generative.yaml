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

# By the number of bits in a row: up to 10, up to 16, and more.
size: ${sizes.${oc.select:facts.width,tiny}}
sizes:
  tiny:
    simulator: statevector
    depth: 12
    depths: [8, 24]
    iqp_order: 4
    iqp_lr: 0.02
    iqp_lrs: [5.0e-3, 5.0e-2]
    samples: 10000
    boltzmann:
      overrides: [model=generative/boltzmann]
      space: {model.net.l2: {log: [1.0e-6, 1.0e-3]}}
  narrow:
    simulator: statevector
    depth: 12
    depths: [8, 24]
    iqp_order: 4
    iqp_lr: 0.005
    iqp_lrs: [1.0e-3, 2.0e-2]
    samples: 10000
    boltzmann: null
  wide:
    simulator: mps
    depth: 2
    depths: [1, 3]
    iqp_order: 2
    iqp_lr: 0.001
    iqp_lrs: [4.0e-4, 4.0e-3]
    samples: 2000
    boltzmann: null

circuit:
  n_wires: ${facts.n_wires}
  depth: ${size.depth}

model:
  _target_: qtorch.tasks.generative.task.Generative
  n_conditions: ${facts.n_conditions}
  stalls: 5 # an epoch without progress halves the learning rate, and this many end the training
  sigma: null # the kernel's bandwidths; by default three that suit the number of bits
  masks: 6000
  samples: ${size.samples}
  seed: ${seed}

trainer:
  max_epochs: 100

born_ranges:
  model.lr: {log: [0.02, 0.2]}
  circuit.depth: {linear: "${size.depths}"}

comparison:
  columns: [test/mmd, test/nll]
  models:
    Born: {space: "${born_ranges}"}
    Born by MMD: {overrides: [model.net.loss=mmd], space: "${born_ranges}"}
    IQP:
      overrides: [model=generative/iqp]
      space:
        model.lr: {log: "${size.iqp_lrs}"}
        model.net.spread: {log: [0.2, 0.8]}
    QBM: ${size.boltzmann}
    independent:
      overrides: [model=generative/independent]
      space: {model.net.pseudocount: {log: [0.01, 3.0]}}
      baseline: true
    Chow-Liu:
      overrides: [model=generative/chow_liu]
      space: {model.net.pseudocount: {log: [0.01, 3.0]}}
      baseline: true
    RBM:
      overrides: [model=generative/rbm]
      space:
        model.lr: {log: [3.0e-3, 0.1]}
        model.net.hidden: {log: [32, 128]}
      baseline: true
    autoregressive:
      overrides: [model=generative/autoregressive]
      space:
        model.lr: {log: [3.0e-3, 0.03]}
        model.weight_decay: {log: [0.01, 1.0]}
      baseline: true
