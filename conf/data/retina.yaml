_target_: qtorch.data.retina.Retina
cells: 8 # the first so many, or a list of their numbers
path: null # your own MATLAB file with `bint`, (repeats, cells, bins)
