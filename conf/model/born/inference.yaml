_target_: qtorch.studies.born.inference.Inference
loss: kl # or samples_only, stein
gradient: auto
steps: 300
lr: 0.05
samples: 256
posterior: ${posteriors.${posterior}}
network:
  _target_: qtorch.studies.born.inference.BayesianNetwork
  evidence: {xray: true, dyspnoea: true}
  # Lauritzen and Spiegelhalter's chest clinic, with its "tuberculosis or cancer" node summed out.
  nodes:
    asia: {yes_given: [0.01]}
    tuberculosis: {parents: [asia], yes_given: [0.01, 0.05]}
    smoker: {yes_given: [0.5]}
    cancer: {parents: [smoker], yes_given: [0.01, 0.1]}
    bronchitis: {parents: [smoker], yes_given: [0.3, 0.6]}
    xray: {parents: [tuberculosis, cancer], yes_given: [0.05, 0.98, 0.98, 0.98]}
    dyspnoea:
      parents: [tuberculosis, cancer, bronchitis]
      yes_given: [0.1, 0.8, 0.7, 0.9, 0.7, 0.9, 0.7, 0.9]
