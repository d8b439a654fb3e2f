# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: boltzmann/xxz

description: >-
  A fully connected quantum Boltzmann machine learns the Gibbs state of an XXZ chain by SGD with
  shot noise and the theorem's step size, after each kind of pre-training. "solves" counts the Gibbs
  states computed, pre-training included, and "bound" is the theorem's number of SGD steps. The
  chain pre-training's family contains the target, so its win says little.

objective: val/solves
metric: test/solves

comparison:
  models:
    no pre-training: {baseline: true, reference: trivial}
    mean field: {overrides: [model.pretraining=mean_field]}
    fermionic: {overrides: [model.pretraining=fermionic, "model.terms=[fully_connected,fermionic]"]}
    chain: {overrides: [model.pretraining=chain]}
    grid: {overrides: [model.pretraining=grid]}
