# Does reach matter once the head cannot see positions? The law study, with a pooled head.
data: fashion-mnist
split: pooled
grids: [7, 14, 28]
n_train: 20000
n_test: 40000
epochs: 8
lr: 2e-3
schedule: linear
channels: 16
head: pooled
depths: [1, 3, 7, 14]
seeds: 0-3
