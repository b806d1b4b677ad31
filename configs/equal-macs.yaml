# Deep or wide, at one cost? The tuned study with the most channels that fit. Rates are from tuned.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
depths: [1, 2, 3, 5, 8, 12, 20]
seeds: 0-3
n_train: 20000
n_test: 40000
epochs: 8
schedule: linear
warmup: 0.2
head_lr: scaled
macs_target: 2e6
tuned_from: results/published/tuned
