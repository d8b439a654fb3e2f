name: full # sized for a GPU
trials: 16
seeds: 10
extensions: 4
doublings: 4
