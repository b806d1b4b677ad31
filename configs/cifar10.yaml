# The law study on CIFAR-10, at grids that divide 32. Reach predicts depths 4, 8 and 16.
# Needs the tensorflow extra for its first download.
data: cifar10
grids: [8, 16, 32]
n_train: 20000
n_test: 40000
epochs: 8
lr: 2e-3
schedule: linear
channels: 16
depths: [1, 2, 3, 4, 6, 8, 12, 16, 22]
seeds: 0-7
