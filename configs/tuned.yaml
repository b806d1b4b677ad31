# Does the best depth move with n, once each depth has a rate that suits it?
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
depths: [1, 2, 3, 5, 8, 12, 20]
seeds: 0-15
n_train: 20000
n_test: 40000
epochs: 8
channels: 16
schedule: linear
warmup: 0.2
head_lr: scaled
lr: [4e-3, 8e-3, 1.6e-2, 3.2e-2]
tune: lr
