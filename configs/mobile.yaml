# Mobile with a recipe that trains it well, at equal cost for every depth. Turn flip off for digits and text.
model: mobile
grids: [14, 28]
depths: [3, 5, 7, 12]
seeds: [0, 1]
macs_target: 2e6
epochs: 8
optimizer: muon
lr: 0.12
adam_share: 0.5
widening: 1.8
schedule: linear
warmup: 0.1
head_lr: scaled
flip: true
shift: 0.0625
label_smoothing: 0.1
