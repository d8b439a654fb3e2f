# @package _global_
# Also what data=table runs when no experiment is named.
defaults:
  - override /data: table

description: >-
  Three quantum models on your table: a circuit between two linear layers, a circuit's projected
  features under a neural head, and a network with binary weights from Born machines. Their rivals
  are the first without entanglers, a perceptron, gradient boosting and a linear model.

trainer:
  max_epochs: 30

rates:
  neural: {model.lr: {log: [3.0e-3, 1.0e-1]}, model.weight_decay: {log: [1.0e-3, 1.0]}}
  circuit: {model.lr: {log: [1.0e-2, 3.0e-1]}, model.weight_decay: {log: [1.0e-3, 1.0]}}

comparison:
  models:
    hybrid: {space: "${rates.circuit}"}
    projected features: {overrides: [model=projected], space: "${rates.neural}"}
    Born network:
      overrides: ["model=born_${facts.task}"]
      space: {model.lr: {log: [0.02, 0.3]}, model.kl_weight: {log: [0.003, 0.3]}}
    no entanglers: {overrides: [circuit.topology=none], space: "${rates.circuit}", baseline: true}
    perceptron: {overrides: [model=perceptron], space: "${rates.neural}", baseline: true}
    gradient boosting:
      overrides: [model=boosting]
      space:
        model.net.depth: {linear: [1, 6]}
        model.net.shrinkage: {log: [0.02, 0.3], limits: [null, 1.0]}
      baseline: true
    linear:
      overrides: [model=linear]
      space: {model.net.penalty: {log: [1.0e-2, 1.0e+3]}}
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
