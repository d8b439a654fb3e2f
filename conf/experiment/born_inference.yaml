# @package _global_
defaults:
  - override /data: none
  - override /circuit: born_torchquantum
  - override /model: born/inference
  - _self_

description: >-
  Five hidden causes in the chest-clinic network, given a bad X-ray and shortness of breath. A
  TorchQuantum circuit under three objectives, against independent spins, a Markov chain and
  log-linear models of equal size.

objective: val/free_energy
metric: test/tvd

circuit:
  n_wires: 5
  depth: 2

posterior: born # names an entry of `posteriors`
posteriors:
  born:
    _target_: qtorch.born.BornMachine
    circuit: ${circuit}
    n_wires: ${circuit.n_wires}
  bernoulli: {_target_: qtorch.born.Bernoullis, size: "${circuit.n_wires}"}
  markov: {_target_: qtorch.born.MarkovChains, n_wires: "${circuit.n_wires}"}
  pairs: &log_linear
    _target_: qtorch.studies.born.log_linear.LogLinear
    n_wires: ${circuit.n_wires}
    order: 2
  triples: {<<: *log_linear, order: 3}

comparison:
  length: model.steps
  space:
    model.lr: {log: [0.02, 0.5]}
  models:
    Born: {}
    Born depth 1: {overrides: [circuit.depth=1]}
    Born depth 4: {overrides: [circuit.depth=4]}
    Born samples only: {overrides: [model.loss=samples_only]}
    Born Stein: {overrides: [model.loss=stein]}
    mean field: {overrides: [posterior=bernoulli], baseline: true}
    Markov chain: {overrides: [posterior=markov], baseline: true}
    uniform: {overrides: [+model.guess=uniform], reference: trivial}
    exact posterior: {overrides: [+model.guess=exact], reference: best}
    log-linear pairs: {overrides: [posterior=pairs], baseline: true}
    log-linear triples: {overrides: [posterior=triples], baseline: true}
