# Is the fall past the peak only a failure to train? The tuned study with shortcuts. Rates are from tuned.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
depths: [1, 2, 3, 5, 8, 12, 20]
seeds: 0-3
n_train: 20000
n_test: 40000
epochs: 8
channels: 16
schedule: linear
warmup: 0.2
head_lr: scaled
residual: true
branch_gain: scaled
tuned_from: results/published/tuned
