# Is the peak only a failure to optimise? The law study, with shortcuts.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
n_train: 20000
n_test: 40000
epochs: 8
lr: 2e-3
schedule: linear
channels: 16
residual: true
depths: [1, 3, 7, 14]
seeds: 0-3
