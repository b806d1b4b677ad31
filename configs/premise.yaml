# Does depth 3 beat depth 5 at 14x14? The original channels, with training that shows a peak.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
n_train: 20000
n_test: 40000
epochs: 8
lr: 2e-3
schedule: linear
hidden_target: 3136
depths: [1, 2, 3, 4, 5, 7]
seeds: 0-7
