defaults:
  - table
  - _self_

_target_: qtorch.data.samples.TableOrSample
path: null
target: null
sample: breast_cancer # audited if there is no path; see qtorch.data.samples.SAMPLES
test_fraction: 0.3 # the verdict rests on these rows
