# What form has the law, at equal cost? docs/data.md says how to get the Intel scenes.
# In a pilot of one seed at 8, 16, 48 and 128 pixels, every best depth lay between 4 and 6.
data: intel-image-classification/datasets
split: stratified
fit: crop
model: convnet
grids: [8, 12, 16, 24, 32, 48]
depths: [1, 2, 3, 4, 5, 6, 8, 12]
seeds: 0-15
n_train: 9000
n_test: 4900
macs_target: 6e6
epochs: 8
optimizer: muon
lr: 0.12
schedule: linear
warmup: 0.1
head_lr: scaled
flip: true
shift: 0.0625
label_smoothing: 0.1
