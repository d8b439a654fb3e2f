name: default # sized for two CPU cores
trials: 4
seeds: 3
extensions: 2
doublings: 2
