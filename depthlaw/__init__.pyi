# Generated from the settings' declarations by `make findings`.
from typing import Any

from depthlaw.errors import DepthlawError as DepthlawError
from depthlaw.resnet.embeddings import Embeddings
from depthlaw.results import Results

__version__: str

def analyse(
    *sources: Any,
    max_values: Any = None,
    max_macs: Any = None,
    max_ram: Any = None,
    max_flash: Any = None,
    margin: Any = 0.005,
    predict: Any = (),
    join: Any = False,
    size: Any = "grid",
    depth: Any = "depth",
    score: Any = "acc",
    lowest: Any = None,
    where: Any = (),
    ignore: Any = (),
) -> Results:
    """Analyses stored results, as `depthlaw report` does, or a DataFrame that has a row for each run.

    Keywords:
        max_values: Recommend a model of at most this many stored values (parameters).
        max_macs: Recommend a model of at most this many multiplies (multiply-accumulates for one image).
        max_ram: Recommend a model whose arena in TFLite Micro has at most this many bytes, such as 64k.
        max_flash: Recommend a model whose int8 TFLite file has at most this many bytes, such as 256k.
        margin: A depth whose score is within this of the best is good enough. For accuracy, 0.01 is one point.
            Default: 0.005, or what suits a table's scores.
        predict: Give the best depth that each form of the law predicts at these sizes.
        join: Read studies that have the same settings as one, and do not compare them. Default: false.
        size: In a CSV of runs, the column that has the image size or other scale. Default: grid.
        depth: In a CSV of runs, the column that has the depth. Default: depth.
        score: In a CSV of runs, the column that has the score. Default: acc.
        lowest: The lowest score is the best, as with a loss. Default: guessed from the column's name.
        where: Use only the CSV's rows that have this value. Repeat the flag for more conditions.
        ignore: Treat rows that differ in this column as repeats of one run. Repeat the flag for more columns.
    """

def embed(
    model: Any,
    data: Any,
    device: Any = "auto",
) -> Embeddings:
    """Returns the embeddings of some images and their names, in the images' own order. No labels are needed.

    `model` is a folder that `depthlaw resnet train` wrote, or a name such as timm/resnet18.a1_in1k. `data` is the path
    of an image, a folder or a file of images, or an array of images. A photo in a folder that cannot be read is left
    out with a warning.
    """

def find(
    data: Any = None,
    *,
    images: Any = None,
    labels: Any = None,
    label_column: Any = None,
    group_column: Any = None,
    fit: Any = None,
    max_values: Any = None,
    max_macs: Any = None,
    max_ram: Any = None,
    max_flash: Any = None,
    margin: Any = 0.005,
    epochs: Any = None,
    flip: Any = None,
    light: Any = None,
    shift: Any = None,
    metric: Any = None,
    engine: Any = "auto",
    jobs: Any = None,
    scheduler: Any = None,
    time: Any = 600,
    grids: Any = None,
    split: Any = None,
    model: Any = None,
    kernel: Any = 3,
    dilation: Any = 1,
    out: Any = None,
    test: Any = None,
) -> Results:
    """Finds the best model for some images within a time and a budget, as `depthlaw find` does.

    `time` is like "10m", or seconds. `data` and `model` are as in `run_sweep`. An interrupt finishes a model in a few
    seconds.

    Keywords:
        data: The labelled images: a file, folder or zip of your own, or fashion-mnist, sample, mnist, cifar10 or
            cifar100. Default: fashion-mnist.
        images: Read only the files whose path within the data matches this pattern. A leading ! excludes them.
        labels: Where image files get their labels: a table, their folders, or the start of their names.
        label_column: The name of the column or array that holds the labels, or first or last for its position.
        group_column: Images that share a value of this column, such as a patient, stay on one side of the split.
        fit: How photos of another shape are brought to the images' shape: whole, or cut down to their centre.
            Default: squeeze, or that of the stored results or model.
        max_values: Recommend a model of at most this many stored values (parameters).
        max_macs: Recommend a model of at most this many multiplies (multiply-accumulates for one image).
        max_ram: Recommend a model whose arena in TFLite Micro has at most this many bytes, such as 64k.
        max_flash: Recommend a model whose int8 TFLite file has at most this many bytes, such as 256k.
        margin: A depth whose score is within this of the best is good enough. For accuracy, 0.01 is one point.
            Default: 0.005.
        epochs: The epochs of the final run. Default: as many as the time allows.
        flip: Mirror the training images, left to right. Default: tried both ways.
        light: Change the brightness and the contrast of training images at random. Default: tried both ways on
            colour images.
        shift: Shift each training image at random by up to this many pixels. A number below 1 is a share of the
            grid. Default: one that suits the run.
        metric: What the model is trained and chosen for. Balanced is the mean of the classes' recalls. Default:
            balanced if one class has over three times the images of another.
        engine: What trains the models. Auto takes the faster of cuda and cpu, or torch for what those lack.
            Default: auto.
        jobs: How many CPU cores to use. Each model has one, and any but the stack also takes spare ones. Default:
            all cores.
        scheduler: The address of a Dask scheduler, to train on its cluster.
        time: How long to take at most, such as 90s or 2h. Default: 10m.
        grids: The sizes to shrink the images to, as sides. Default: two or three that suit the images.
        split: How the images are divided between training and scoring. Pooled shuffles them all. Official sets the
            data's own test part aside. Stratified does too, and keeps each class's share and each group of near-
            copies intact. Separated also keeps together neighbours that look alike, such as the frames of a clip.
            Default: separated.
        model: The network: stack (convolutions of one width), convnet (with pooling and batch norm), mobile (with
            depthwise layers and shortcuts), resnet, plain (resnet without shortcuts), a pretrained timm/NAME, or
            your own FILE.py:FUNCTION. Default: mobile or convnet, whichever suits.
        kernel: The side of the stack's convolution kernels, an odd number. Default: 3.
        dilation: The dilation of the stack's convolutions. With 1, a kernel has no gaps. Default: 1.
        out: The folder for the results. Default: one in results/, named after the flags.
        test: Your own test set, in any form that data takes. It is never trained on, and chooses nothing.
    """

def load(
    path: Any,
    model: Any = None,
) -> Any:
    """The results in a study's or an experiment's folder, or an exported or trained model as a module.

    A module takes float32 [image, channel, row, column] from 0 to 1, gives logits, and has its `classes`. `model` is
    the function or the FILE.py:FUNCTION that builds a model of your own, which is never taken from a stored file.
    """

def run_sweep(
    config: Any = None,
    *,
    grids: Any = (7, 14, 28),
    depths: Any = (1, 2, 3, 4, 5),
    seeds: Any = (0, 1),
    data: Any = "fashion-mnist",
    images: Any = None,
    labels: Any = None,
    label_column: Any = None,
    group_column: Any = None,
    fit: Any = None,
    n_train: Any = None,
    n_test: Any = None,
    split: Any = "pooled",
    epochs: Any = 40,
    batch: Any = 128,
    lr: Any = 0.001,
    schedule: Any = "constant",
    hidden_target: Any = None,
    channels: Any = None,
    outside: Any = "learned",
    head: Any = "dense",
    residual: Any = False,
    warmup: Any = 0.0,
    head_lr: Any = "same",
    branch_gain: Any = "one",
    weight_decay: Any = 0.0,
    detail: Any = None,
    values_target: Any = None,
    macs_target: Any = None,
    model: Any = "stack",
    kernel: Any = 3,
    dilation: Any = 1,
    held_out_from: Any = None,
    downsample: Any = True,
    pooling: Any = "early",
    optimizer: Any = "adam",
    flip: Any = False,
    shift: Any = 0,
    label_smoothing: Any = 0.0,
    balance: Any = False,
    metric: Any = "accuracy",
    erase: Any = 0,
    light: Any = False,
    adam_share: Any = 0.125,
    widening: Any = 2.0,
    stages: Any = 1,
    block: Any = "basic",
    zero_init: Any = False,
    norm: Any = "batch",
    engine: Any = "auto",
    jobs: Any = None,
    scheduler: Any = None,
    tune: Any = None,
    tuned_from: Any = None,
    out: Any = None,
    publish: Any = False,
    test: Any = None,
) -> Results:
    """Trains a model for every grid, depth and seed, as `depthlaw sweep` does.

    `data` may also be `(images, labels)` or a PyTorch or Hugging Face dataset, and `model` a function. A list may be
    any sequence.

    Keywords:
        grids: The sizes to shrink the images to, as sides from 2 to 256 (64 for the stack). Default: 7 14 28.
        depths: The numbers of layers to try, up to 64. Lists and ranges mix, as in 1-3 5 8. Default: 1-5.
        seeds: The seeds to train each model with. A seed sets the initial weights and the order of the images.
            Default: 0 1.
        data: The labelled images: a file, folder or zip of your own, or fashion-mnist, sample, mnist, cifar10 or
            cifar100. Default: fashion-mnist.
        images: Read only the files whose path within the data matches this pattern. A leading ! excludes them.
        labels: Where image files get their labels: a table, their folders, or the start of their names.
        label_column: The name of the column or array that holds the labels, or first or last for its position.
        group_column: Images that share a value of this column, such as a patient, stay on one side of the split.
        fit: How photos of another shape are brought to the images' shape: whole, or cut down to their centre.
            Default: squeeze, or that of the stored results or model.
        n_train: The number of training images. Default: 20000.
        n_test: The number of held-out images, on which models are scored. Default: 10000.
        split: How the images are divided between training and scoring. Pooled shuffles them all. Official sets the
            data's own test part aside. Stratified does too, and keeps each class's share and each group of near-
            copies intact. Separated also keeps together neighbours that look alike, such as the frames of a clip.
            Default: separated for your own data, pooled for the built-in sets.
        epochs: Passes over the training images. Default: 40.
        batch: The batch size. An epoch's last batch may be smaller. Default: 128.
        lr: The learning rate. Default: 0.001, or 0.12 with muon alone.
        schedule: With linear, the learning rate decays: step t of T (from 0) has 1 - t/T of it. Default: constant.
        hidden_target: The size of a hidden layer. A grid of side n gets this divided by n^2 channels. Default:
            3136.
        channels: The channels of every layer at every grid, in place of hidden_target. Layers on smaller sides have
            more. Default: 32 for a convnet, 16 for mobile.
        outside: A layer has one weight for all pixels outside its 3x3 window. With zero it is not trained, which
            gives an ordinary convolution. Default: learned.
        head: What the final linear layer, the head, reads: every position, or each channel's mean. Default: dense.
        residual: Add a residual shortcut around each later layer that keeps its shape. Default: false.
        warmup: The share of the steps over which the learning rate rises. Step t of T (from 1) has min(1, t /
            (warmup * T)) of it. Default: 0.0.
        head_lr: With scaled, the head's weights get min(1, 392 / its inputs) of the learning rate. Default: same.
        branch_gain: With scaled, which needs residual, the norms' gains start at 1 / sqrt(depth) from layer 2 on.
            Default: one.
        weight_decay: Weight decay as in AdamW, on the kernels and the head's weights. Default: 0.0.
        detail: Shrink the images to this side and enlarge them again, so that larger grids hold no more detail.
        values_target: Give each model the most channels that fit in this many stored values (parameters).
        macs_target: Give each model the most channels that fit in this many multiplies (multiply-accumulates for
            one image).
        model: The network: stack (convolutions of one width), convnet (with pooling and batch norm), mobile (with
            depthwise layers and shortcuts), resnet, plain (resnet without shortcuts), a pretrained timm/NAME, or
            your own FILE.py:FUNCTION. Default: stack.
        kernel: The side of the stack's convolution kernels, an odd number. Default: 3.
        dilation: The dilation of the stack's convolutions. With 1, a kernel has no gaps. Default: 1.
        held_out_from: The position in the shuffled data at which the held-out images start. Default: n_train.
        downsample: With false, all the layers of a convnet keep the grid's side and one width. Default: true.
        pooling: Where a convnet pools. Early leaves most layers on small sides, and even spreads the pools out.
            Default: early.
        optimizer: With muon, the kernels take Muon's step at lr, and the head keeps Adam at an eighth of lr.
            Default: adam.
        flip: Mirror each training image, left to right, in every other epoch. Default: false.
        shift: Shift each training image at random by up to this many pixels. A number below 1 is a share of the
            grid. Default: 0.
        label_smoothing: The share of each label that is spread over all classes. Default: 0.0.
        balance: Keep rare classes from being neglected: in training, add the log of each class's share to its
            logit. Default: false.
        metric: What tuning, curves and the recommendation go by. Balanced is the mean of the classes' recalls.
            Default: accuracy.
        erase: Blank out a square with this side in each training image. A number below 1 is a share of the grid.
            Default: 0.
        light: Change the brightness and the contrast of training images at random. Default: false.
        adam_share: With muon, the share of lr with which Adam trains the gains, the biases and any depthwise
            kernels. Default: 0.125.
        widening: The factor by which mobile's width grows wherever its side halves. Default: 2.0.
        stages: The stages that share a ResNet's blocks. Each after the first halves the side and doubles the width.
            Default: 1.
        block: The kind of a ResNet's blocks. Default: basic.
        zero_init: Start each block of a ResNet as its shortcut alone. Default: false.
        norm: What a ResNet's norms standardise together: 16 images, or the whole batch, which needs the torch
            engine. Default: chunk, or that of the stored results.
        engine: What trains the models. Auto takes the faster of cuda and cpu, or torch for what those lack.
            Default: auto.
        jobs: How many CPU cores to use. Each model has one, and any but the stack also takes spare ones. Default:
            all cores.
        scheduler: The address of a Dask scheduler, to train on its cluster.
        tune: A setting with several values, such as lr. Each grid and depth tries them all and keeps its best.
        tuned_from: The folder of an earlier tuned sweep. Each grid and depth reuses the value that it chose there.
        out: The folder for the results. Default: one in results/, named after the flags.
        publish: Allow this sweep to add runs to a study in results/published. Default: false.
        test: Your own test set, in any form that data takes. It is never trained on, and chooses nothing.
    """
