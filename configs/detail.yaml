# Is it distance or more information that asks for depth? No grid holds more than 8x8. Rates are from tuned-cifar10.
# docs/data.md says how to get this lossy JPEG copy of CIFAR-10 (Krizhevsky, 2009).
data: CIFAR-10-images
split: pooled
grids: [8, 16, 32]
depths: [1, 2, 3, 5, 8, 12, 20]
seeds: 0-3
n_train: 20000
n_test: 32000
epochs: 8
channels: 16
schedule: linear
warmup: 0.2
head_lr: scaled
detail: 8
tuned_from: results/published/tuned-cifar10
