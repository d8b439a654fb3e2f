name: default # sized for two CPU cores
trials: 4
seeds: 3
