_target_: qtorch.studies.born.sine_references.SineReference
kind: best_posterior # or mean_curve, oracle, regression, bayes
size: ${circuit.n_wires}
network:
  _target_: qtorch.studies.born.sine_curves.TanhBasis
  size: ${circuit.n_wires}
