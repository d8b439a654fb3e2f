"""The experiments that reproduce or test a paper, in one folder for each method.

conf/model has the same folders. What suits other problems too is in `qtorch.tasks`.
"""
