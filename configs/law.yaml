# Does the best depth move with n once the width is fixed? Reach predicts depths 3, 7 and 14.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
n_train: 20000
n_test: 40000
epochs: 8
lr: 2e-3
schedule: linear
channels: 16
depths: [1, 2, 3, 5, 7, 10, 14, 20]
seeds: 0-7
