# Aims at 95% on Fashion-MNIST within 60 s on an H100. That is a target: it has not been run on a GPU.
model: 18
optimizer: sgd
epochs: 40
batch: 512
lr: 0.4
shift: 2
erase: 10
compile: false
