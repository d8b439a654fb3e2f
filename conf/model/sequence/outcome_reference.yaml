_target_: qtorch.studies.sequence.outcomes.OutcomeReference
kind: exact # the true law; or frequencies, which has no memory
