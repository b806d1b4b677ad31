# A real sweep on the bundled sample: offline, and under a minute on a laptop.
data: sample
grids: [7, 14, 28]
depths: [1, 2, 4]
seeds: 0-3
channels: 4
epochs: 4
batch: 32
lr: 4e-3
schedule: linear
