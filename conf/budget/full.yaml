name: full # sized for a GPU
trials: 16
seeds: 10
