# Do the forms that fit `scenes` predict larger sizes? This is that study at other grids.
# docs/studies.md has each form's prediction, which was committed before any of these runs.
data: intel-image-classification/datasets
split: stratified
fit: crop
model: convnet
grids: [64, 96, 128]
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
