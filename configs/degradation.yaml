# The degradation problem: without shortcuts, a deeper network fits even its training images worse.
# Its norms take the whole batch, which needs the resnet extra. Depth counts blocks of two layers.
data: fashion-mnist
model: [plain, resnet]
norm: batch
grids: [7]
depths: [2, 4, 8, 16, 32]
seeds: 0-2
n_train: 10000
n_test: 10000
epochs: 4
channels: 16
lr: 8e-3
schedule: linear
warmup: 0.2
