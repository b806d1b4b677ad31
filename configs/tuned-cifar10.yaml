# The tuned study on natural images. docs/data.md says how to get this lossy JPEG copy of CIFAR-10 (Krizhevsky, 2009).
# The published results add --depths 1-3 5 8 --seeds 0-15.
data: CIFAR-10-images
split: pooled
grids: [8, 16, 32]
depths: [1, 2, 3, 5, 8, 12, 20]
seeds: 0-7
n_train: 20000
n_test: 32000
epochs: 8
channels: 16
schedule: linear
warmup: 0.2
head_lr: scaled
lr: [4e-3, 8e-3, 1.6e-2, 3.2e-2]
tune: lr
