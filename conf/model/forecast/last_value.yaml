_target_: qtorch.tasks.NaiveForecast
seasonal: false
