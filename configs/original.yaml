# The original script's study. These are also the defaults.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
depths: 1-5
seeds: 0-1
n_train: 20000
n_test: 10000
epochs: 40
batch: 128
lr: 1e-3
schedule: constant
hidden_target: 3136
outside: learned
