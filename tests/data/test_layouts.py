"""The same 48 images, laid out as datasets are in the wild. Each is read as those images, or refused for a reason."""

import gzip
import io
import json
import pickle
import re
import shlex
import shutil
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from depthlaw.data.sources import load_dataset
from depthlaw.errors import DepthlawError
from depthlaw.settings.declare import flag_name
from depthlaw.settings.reading import Reading
from tests.helpers.formats import flat, idx_bytes, kaggle_rows, npz, table

X = np.ascontiguousarray(load_dataset("sample").images[:2400:50, ::2, ::2, 0].reshape(4, 12, 14, 14).swapaxes(0, 1))
X, Y = X.reshape(48, 14, 14), np.arange(48) % 4
EVERY, TRAIN, TEST = np.arange(48), np.arange(36), np.arange(36, 48)


def pictures(root, *patterns, pixels=X):
    """Takes a pattern for the file names and the images to save by it, in turn."""
    for pattern, chosen in zip(patterns[::2], patterns[1::2], strict=True):
        for i in chosen:
            path = root / pattern.format(i=i, y=Y[i], third=i % 3, half=Y[i] // 2, n=i % 36)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[i]).save(path)


def others(root, pattern):
    pictures(root, pattern, range(9), pixels=255 - X)


def text(path, rows, separator=","):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def idx_pair(root, stem, chosen, mark="-", labels=Y, pixels=X):
    root.mkdir(parents=True, exist_ok=True)
    (root / f"{stem}-images{mark}idx3-ubyte").write_bytes(idx_bytes(pixels[chosen]))
    (root / f"{stem}-labels{mark}idx1-ubyte.gz").write_bytes(gzip.compress(idx_bytes(labels[chosen].astype(np.uint8))))


def qmnist(root):
    (root / "qmnist-train-images-idx3-ubyte").write_bytes(idx_bytes(X))
    labels = np.c_[Y, np.arange(48 * 7).reshape(48, 7)].astype(">i4")
    (root / "qmnist-train-labels-idx2-int").write_bytes(
        b"\0\0\x0c\2" + np.array([48, 8], ">u4").tobytes() + labels.tobytes()
    )


def hugging_face(root, test_labels=Y):
    def encoded(i):
        Image.fromarray(X[i]).save(file := io.BytesIO(), "png")
        return {"bytes": file.getvalue(), "path": f"{i}.png"}

    features = {"info": {"features": {"label": {"names": ["z", "y", "x", "w"], "_type": "ClassLabel"}}}}
    shards = {
        "train-00000-of-00002-9f3a": TRAIN[:20],
        "train-00001-of-00002-c07e": TRAIN[20:],
        "test-00000-of-00001": TEST,
    }
    for name, chosen in shards.items():
        labels = test_labels if "test" in name else Y
        table = pa.table({"img": [encoded(i) for i in chosen], "label": labels[chosen]})
        parquet.write_table(
            table.replace_schema_metadata({"huggingface": json.dumps(features)}), root / f"{name}.parquet"
        )


def zipped(root, build, name="all"):
    (inner := root / "unpacked").mkdir()
    build(inner)
    shutil.make_archive(root / name, "zip", inner)
    shutil.rmtree(inner)


def oxford_pets(root):
    pictures(root, "images/Breed{y}_{i}.bmp", EVERY)
    pictures(root, "annotations/trimaps/Breed{y}_{i}.png", EVERY, pixels=X // 86 + 1)
    for name, chosen in (("list", EVERY), ("trainval", TRAIN), ("test", TEST)):
        text(root / f"annotations/{name}.txt", ([f"Breed{Y[i]}_{i}", Y[i] + 1, Y[i] // 2] for i in chosen), " ")


def traffic_signs(root):
    def rows(chosen):
        return [
            ["Filename", "Width", "Roi.X1", "ClassId"],
            *([f"{i % 36}.ppm", 14 + i % 3, i % 2, Y[i]] for i in chosen),
        ]

    pictures(root, "Final_Training/Images/0000{y}/{n}.ppm", TRAIN, "Final_Test/Images/{n}.ppm", TEST)
    for y in range(4):
        text(root / f"Final_Training/Images/0000{y}/GT-{y}.csv", rows(TRAIN[y::4]), ";")
    text(root / "Final_Test/Images/GT.test.csv", (row[:-1] for row in rows(TEST)), ";")
    text(root / "GT-final_test.csv", rows(TEST), ";")


def save(root, **arrays):
    for name, array in arrays.items():
        np.save(root / name, array)


def in_parts(root, **more):
    npz(root, **{"x_train": X[TRAIN], "y_train": Y[TRAIN], "x_test": X[TEST], "y_test": Y[TEST]} | more)


# Each layout, the size of its test part, and words that the plan must hold.
READ = {
    "IDX twice": (
        lambda r: [idx_pair(r, s, c, m) for s, c in (("train", TRAIN), ("t10k", TEST)) for m in "-."],
        12,
        "4 arrays",
    ),
    "IDX in wrappers": (lambda r: [idx_pair(r / "M/raw", s, c) for s, c in (("train", TRAIN), ("t10k", TEST))], 12, ""),
    "QMNIST": (qmnist, 0, ""),
    "the whole and its parts": (lambda r: in_parts(r, x=X, y=Y), 12, "48 duplicate images"),
    "an array that has no partner": (lambda r: in_parts(r, x_extra=X), 12, "x_extra"),
    "validation arrays": (
        lambda r: npz(r, trainX=X[TRAIN], trainY=Y[TRAIN], x_validation=X[TEST], y_validation=Y[TEST]),
        0,
        "",
    ),
    "withheld test labels": (
        lambda r: in_parts(r, x_train=X, y_train=Y, x_test=~X[:5], y_test=[-1] * 5),
        0,
        "5 images",
    ),
    "NaN labels": (lambda r: npz(r, x=np.r_[X, ~X[:2]], y=np.r_[Y, np.nan, np.nan]), 0, "2 images with no label"),
    "copies that disagree": (lambda r: npz(r, x=np.r_[X, ~X[:1], ~X[:1]], y=np.r_[Y, 0, 1]), 0, "2 images whose"),
    "npy pair": (lambda r: save(r, faces=X, faces_target=Y), 0, ""),
    "npy parts": (lambda r: save(r, xtrain=X[TRAIN], ytrain=Y[TRAIN], xtest=X[TEST], ytest=Y[TEST]), 12, ""),
    "an array in each npz": (lambda r: (np.savez(r / "k49-imgs", X), np.savez(r / "k49-labels", Y)), 0, ""),
    "scikit-learn's names": (
        lambda r: npz(r, data=flat(X), images=X, target=Y, target_names=range(4)),
        0,
        "target_names",
    ),
    "a copy inside": (lambda r: pictures(r, "{y}/{i}.png", EVERY, "again/{y}/{i}.png", EVERY), 0, "48 duplicate"),
    "a copy of the parts inside": (
        lambda r: [pictures(r / w, "train/{y}/{i}.png", TRAIN, "test/{y}/{i}.png", TEST) for w in ("", "again")],
        12,
        "48 duplicate",
    ),
    "named parts": (lambda r: pictures(r, "TrainSet/{y}/{i}.png", TRAIN, "test_set/{y}/{i}.png", TEST), 12, ""),
    "unnamed parts": (lambda r: pictures(r, "oslo/{y}/{i}.png", TRAIN, "lima/{y}/{i}.png", TEST), 0, ""),
    "validation as the test part": (
        lambda r: pictures(r, "train/{y}/{i}.png", TRAIN, "valid/{y}/{i}.png", TEST),
        12,
        "",
    ),
    "parts inside classes": (lambda r: pictures(r, "{y}/train/{i}.png", TRAIN, "{y}/test/{i}.png", TEST), 12, ""),
    "parts in class names": (lambda r: pictures(r, "c{y}_train/{i}.png", TRAIN, "c{y}_test/{i}.png", TEST), 12, ""),
    "a test part beside the classes": (lambda r: pictures(r, "{y}/{i}.png", TRAIN, "test/{y}/{i}.png", TEST), 12, ""),
    "a test part of one class": (
        lambda r: pictures(r, "train/{y}/{i}.png", EVERY[:-1], "test/{y}/{i}.png", EVERY[-1:]),
        1,
        "",
    ),
    "wrapped parts and strays": (
        lambda r: (
            pictures(r, "a/s_train/s_train/{y}/{i}.png", TRAIN, "a/s_test/{y}/{i}.png", TEST),
            others(r, "a/plots/{i}.png"),
        ),
        12,
        "9 images with no label: a/plots/*.png",
    ),
    "an unlabelled test part": (
        lambda r: (pictures(r, "train/{y}/{i}.png", EVERY), others(r, "test/x{third}/{i}.png")),
        0,
        "9 images",
    ),
    "unlabelled beside classes": (
        lambda r: (pictures(r, "{y}/{i}.png", EVERY), others(r, "test1/{i}.png")),
        0,
        "9 images",
    ),
    "loose images": (lambda r: (pictures(r, "{y}/{i}.png", EVERY), others(r, "{i}.png")), 0, "9 images"),
    "masks": (lambda r: (pictures(r, "{y}/images/{i}.png", EVERY), others(r, "{y}/masks/{i}.png")), 0, "9 images"),
    "subfolders of a class": (lambda r: pictures(r, "{y}/day{y}{third}/{i}.png", EVERY), 0, ""),
    "case by part": (lambda r: pictures(r, "train/A b{y}/{i}.png", TRAIN, "test/a_b{y}/{i}.png", TEST), 12, ""),
    "other suffixes": (
        lambda r: (pictures(r, "{y}/{i}.pnm", TRAIN, "{y}/{i}.tga", TEST), (r / "0/scan.dcm").write_text("x")),
        0,
        "0/scan.dcm",
    ),
    "signed TIFF": (lambda r: pictures(r, "{y}/{i}.tif", EVERY, pixels=X.astype(np.int32) * 4 - 500), 0, ""),
    "float TIFF": (lambda r: pictures(r, "{y}/{i}.tif", EVERY, pixels=X / np.float32(100) - 0.5), 0, ""),
    "8 and 16 bits": (
        lambda r: (pictures(r, "{y}/{i}.png", TRAIN), pictures(r, "{y}/{i}.png", TEST, pixels=X * np.uint16(257))),
        0,
        "",
    ),
    "a labels file": (
        lambda r: (
            pictures(r, "train/p{i}.png", EVERY),
            others(r, "test/q{i}.png"),
            text(r / "labels.csv", [["id", "breed"], *([f"p{i}", Y[i]] for i in EVERY), ["gone", 1]]),
            text(r / "sample_submission.csv", [["id", "breed"], *([f"q{i}", 0] for i in range(9))]),
        ),
        0,
        "1 row of labels.csv",
    ),
    "a labels file a part": (
        lambda r: (
            pictures(r, "train/{n}.png", TRAIN, "test/{n}.png", TEST),
            [
                text(r / f"{s}.csv", [["label", "id"], *([Y[i], i % 36] for i in c)])
                for s, c in (("train", TRAIN), ("test", TEST))
            ],
        ),
        12,
        "",
    ),
    "labels over folders": (
        lambda r: (
            pictures(r, "disc{third}/{i}.png", EVERY),
            text(r / "m.csv", [["file", "age", "label"], *([f"{i}.png", 9, Y[i]] for i in EVERY)]),
        ),
        0,
        "from the table",
    ),
    "labels for one part": (
        lambda r: (
            pictures(r, "train/{y}/images/{i}.png", TRAIN, "val/images/{i}.png", TEST),
            text(r / "val/notes.txt", ([f"{i}.png", Y[i], 0, 13] for i in TEST), "\t"),
        ),
        12,
        "",
    ),
    "one-hot labels": (
        lambda r: (
            pictures(r, "{i}.png", EVERY),
            text(r / "c.csv", [["image", *"abcd"], *([f"{i}.png", *np.eye(4, dtype=int)[Y[i]]] for i in EVERY)]),
        ),
        0,
        "",
    ),
    "metadata.jsonl": (
        lambda r: (
            pictures(r, "{i}.png", EVERY),
            text(r / "metadata.jsonl", ([json.dumps({"file_name": f"{i}.png", "label": int(Y[i])})] for i in EVERY)),
        ),
        0,
        "",
    ),
    "a folder of CSVs": (
        lambda r: (
            [text(r / f"d_{s}.csv", kaggle_rows(X[c], Y[c])) for s, c in (("train", TRAIN), ("test", TEST))],
            text(r / "unknown.csv", (row[1:] for row in kaggle_rows(~X, Y))),
        ),
        12,
        "unknown.csv",
    ),
    "repeated and unlabelled rows": (
        lambda r: text(r / "d.csv", kaggle_rows(np.r_[X, X[:5], ~X[:1]], [*Y, *Y[:5], ""])),
        0,
        "5 duplicate",
    ),
    "columns sorted as text": (
        lambda r: text(r / "d.csv", (t := np.array(kaggle_rows(X, Y, "kind")))[:, np.argsort(t[0])]),
        0,
        "",
    ),
    "pixels in one cell": (
        lambda r: text(
            r / "d.csv",
            [
                ["mood", "pixels", "Usage"],
                *([Y[i], " ".join(map(str, flat(X)[i])), "Training" if i < 36 else "PrivateTest"] for i in EVERY),
            ],
        ),
        12,
        "",
    ),
    "Hugging Face": (hugging_face, 12, ""),
    "Parquet of arrays": (lambda r: parquet.write_table(pa.table({"y": Y, "x": X.tolist()}), r / "d.parquet"), 0, ""),
    "a zip": (lambda r: zipped(r, lambda inner: pictures(inner, "d/{y}/{i}.png", EVERY)), 0, ""),
    "a zip of zips": (
        lambda r: zipped(
            r,
            lambda mid: [
                zipped(mid, lambda inner, c=c: pictures(inner, "{y}/{i}.png", c), s)
                for s, c in (("train", TRAIN), ("test", TEST))
            ],
        ),
        12,
        "",
    ),
    "a zip of arrays": (lambda r: zipped(r, in_parts), 12, ""),
    "Oxford Pets": (oxford_pets, 12, "48 images with no label: annotations/trimaps/*.png"),
    "no_label": (lambda r: (pictures(r, "{y}/{i}.png", EVERY), others(r, "no_label/{i}.png")), 0, "9 images"),
    "Unlabeled in a table": (
        lambda r: text(r / "d.csv", kaggle_rows(np.r_[X, ~X[:3]], [*Y, *["Unlabeled"] * 3])),
        0,
        "3 images with no label",
    ),
    "download parts": (lambda r: pictures(r, "skin_part_{third}/{y}/{i}.png", EVERY), 0, ""),
    "a class at the start of each name": (
        lambda r: (pictures(r, "train/k{y}.{i}.png", EVERY), others(r, "test1/{i}.png")),
        0,
        "9 images",
    ),
    "names in parts": (lambda r: pictures(r, "training/k{y}_{i}.png", TRAIN, "testing/k{y} ({i}).png", TEST), 12, ""),
    "parts at the start of each name": (
        lambda r: pictures(r, "{y}/train_{i}.png", TRAIN, "{y}/test_{n}.png", TEST),
        12,
        "",
    ),
    "a column that marks the test images": (
        lambda r: (
            pictures(r, "p{i}.png", EVERY),
            text(r / "m.csv", [["file", "kind", "is_valid"], *([f"p{i}.png", Y[i], i in TEST] for i in EVERY)]),
        ),
        12,
        "",
    ),
    "classes that are about masks": (
        lambda r: pictures(r, "with_mask{y}/{n}.png", TRAIN, "with_mask{y}/t{i}.png", TEST),
        0,
        "",
    ),
    "names from two cameras": (lambda r: pictures(r, "{y}/IMG_{i}.png", TRAIN, "{y}/DSC_{i}.png", TEST), 0, ""),
    "a list with row numbers": (
        lambda r: (
            pictures(r, "{y}/p{i}.png", EVERY),
            text(r / "images.txt", ([i + 1, f"{Y[i]}/p{i}.png"] for i in EVERY), " "),
        ),
        0,
        "images.txt",
    ),
    "a list of the test images": (
        lambda r: (
            pictures(r, "{y}/{n}.png", TRAIN, "{y}/t{i}.png", TEST),
            text(r / "test.txt", ([f"{Y[i]}/t{i}"] for i in TEST)),
        ),
        12,
        "",
    ),
    "captions beside class folders": (
        lambda r: (
            pictures(r, "{y}/p{i}.png", EVERY),
            text(r / "m.csv", [["file", "text"], *([f"p{i}.png", f"photo {i}"] for i in EVERY)]),
        ),
        0,
        "m.csv",
    ),
    "a column that agrees with the folders": (
        lambda r: (
            pictures(r, "{y}/p{i}.png", EVERY),
            text(r / "m.csv", [["file", "sex", "kind"], *([f"p{i}.png", "fmx"[i % 3], "abcd"[Y[i]]] for i in EVERY)]),
        ),
        0,
        "",
    ),
    "a test table with and without its labels": (traffic_signs, 12, ""),
    "parts nested twice, and images to predict": (
        lambda r: (
            pictures(r, "seg_train/seg_train/{y}/{i}.png", TRAIN, "seg_test/seg_test/{y}/{i}.png", TEST),
            others(r, "seg_pred/seg_pred/{i}.png"),
        ),
        12,
        "9 images with no label",
    ),
    "lists of one label": (
        lambda r: (
            pictures(r, "{i}.png", EVERY),
            text(r / "m.jsonl", ([json.dumps({"file_name": f"{i}.png", "labels": [int(Y[i])]})] for i in EVERY)),
        ),
        0,
        "",
    ),
    "semicolons and a last column of decimal commas": (
        lambda r: (
            pictures(r, "p{i}.png", EVERY),
            text(
                r / "m.csv", [["file", "label", "weight"], *([f"p{i}.png", f"k{Y[i]}", f"{i},5"] for i in EVERY)], ";"
            ),
        ),
        0,
        "",
    ),
    "a file that agrees with the names": (
        lambda r: (
            pictures(r, "k{y}.{i}.png", EVERY),
            (r / "info").write_text(json.dumps([{"path": f"k{Y[i]}.{i}.png", "label": f"k{Y[i]}"} for i in EVERY])),
        ),
        0,
        "beside the images: info",
    ),
    "rows that tell namesakes apart by their class": (
        lambda r: (
            [pictures(r, f"{Y[i]}/p{i // 4}.png", [i]) for i in EVERY],
            text(r / "m.csv", [["file", "label"], *([f"p{i // 4}.png", Y[i]] for i in EVERY)]),
        ),
        0,
        "",
    ),
    "numbers that are padded in one part": (
        lambda r: pictures(r, "train/00{y}/{i}.png", TRAIN, "test/{y}/{i}.png", TEST),
        12,
        "",
    ),
    "uploaded names": (
        lambda r: (
            pictures(r, "images/p{i}.png", EVERY),
            text(r / "e.csv", [["label", "image"], *([Y[i], f"/data/upload/1/0a1b2c3d-p{i}.png"] for i in EVERY)]),
        ),
        0,
        "",
    ),
}


@pytest.mark.parametrize("layout", READ)
def test_a_layout_gives_the_plain_files_images(tmp_path, layout):
    build, test, said = READ[layout]
    (root := tmp_path / "in").mkdir()
    build(root)
    dataset = load_dataset(str(root))
    assert dataset.sha256 == load_dataset(str(npz(tmp_path, x=X, y=Y))).sha256
    tested = [] if dataset.official_test is None else dataset.images[dataset.official_test]
    assert sorted(map(bytes, tested)) == sorted(map(bytes, X[48 - test :]))
    assert said in " ".join(dataset.notes) and bool(said) == bool(dataset.notes), dataset.notes


def broken(root):
    pictures(root, "{y}/{i}.png", EVERY)
    (root / "0/0.png").write_bytes((root / "0/0.png").read_bytes()[:70])
    (root / "1/1.png").write_text("<html>")


def beside(root, pattern, content):
    for i in EVERY:
        (path := root / pattern.format(i=i, third=i % 3)).parent.mkdir(exist_ok=True)
        path.write_text(content)


def labelled(root, labels):
    pictures(root, "p{i}.png", EVERY)
    text(root / "m.csv", [["file", "Label"], *([f"p{i}.png", labels[i % len(labels)]] for i in EVERY)])


REFUSED = {
    r"two ways.*0, 1, 2, 3, give --label-column first.*p0, p1, p2": lambda r: pictures(
        r, "{y}/p{third}/{i}.png", EVERY
    ),
    r"two ways.*g0, g1.*0, 1, 2, 3": lambda r: pictures(r, "g{half}/{y}/{i}.png", EVERY),
    r"more than one dataset.*digits.*letters": lambda r: (
        idx_pair(r, "digits-train", EVERY),
        idx_pair(r, "letters-train", EVERY, pixels=~X),
    ),
    r"more than one dataset.*MNIST": lambda r: (
        idx_pair(r / "MNIST", "train", EVERY),
        idx_pair(r / "KMNIST", "train", EVERY, pixels=~X),
    ),
    "two scales: 0 to 1 ": lambda r: in_parts(r, x_train=X[TRAIN] / 255),
    "two scales.* -1 to 1 ": lambda r: in_parts(r, x_train=X[TRAIN] / 127.5 - 1, x_test=X[TEST] / 255),
    "two scales.*uint16": lambda r: (
        pictures(r, "{y}/{i}.png", TRAIN),
        pictures(r, "{y}/{i}.png", TEST, pixels=X * np.uint16(16)),
    ),
    r"(?s)2 files cannot be read.*0/0.png.*1/1.png": broken,
    "only one image in the class 9.*--label-column first": lambda r: npz(r, x=X, y=[9, *Y[1:]]),
    "48 classes .* look like names": lambda r: text(r / "d.csv", kaggle_rows(X, [f"{i}.png" for i in EVERY], "file")),
    "the same images under different labels": lambda r: npz(r, x=np.r_[X, X], y=np.r_[Y, Y + 4]),
    "line 4: 0 pixels": lambda r: text(r / "d.csv", [*(rows := kaggle_rows(X, Y))[:3], ["k"], *rows[3:]]),
    "no classes to tell apart": lambda r: pictures(r, "train/{i}.png", TRAIN, "test/{i}.png", TEST),
    "--label-column one of: age, kind": lambda r: (
        pictures(r, "{i}.png", EVERY),
        text(r / "m.csv", [["file", "age", "kind"], *([f"{i}.png", 9, Y[i]] for i in EVERY)]),
    ),
    r"a file such as labels/yard0_\d+.txt, of boxes.*give --labels names": lambda r: (
        pictures(r, "images/yard{third}_{i}.png", EVERY),
        beside(r, "labels/yard{third}_{i}.txt", "1 0.5 0.5 0.8 0.8\n"),
    ),
    r"a file such as labels/\d+.txt, of boxes": lambda r: (
        pictures(r, "images/{i}.png", EVERY),
        beside(r, "labels/{i}.txt", "1 0.5 0.5 0.8 0.8\n" * 99),
    ),
    r"a file such as cam0/\d+.xml, of boxes": lambda r: (
        pictures(r, "cam{third}/{i}.png", EVERY),
        beside(r, "cam{third}/{i}.xml", "<object><bndbox><xmin>1</xmin></bndbox></object>"),
    ),
    r"a file such as a0_\d+.png.json\. .*Save them as a CSV": lambda r: (
        pictures(r, "a{third}_{i}.png", EVERY),
        beside(r, "a{third}_{i}.png.json", '{"label": 1}'),
    ),
    "coco.json lists its images, with boxes": lambda r: (
        pictures(r, "gate{third}_{i}.png", EVERY),
        (r / "coco.json").write_text(
            json.dumps({"images": [{"file_name": f"gate{i % 3}_{i}.png"} for i in EVERY], "a": [{"bbox": [1, 2]}]})
        ),
    ),
    "dataset.json lists its images.*give --labels folders": lambda r: (
        pictures(r, "0000{third}/img{i}.png", EVERY),
        (r / "dataset.json").write_text(
            json.dumps({"labels": [[f"0000{i % 3}/img{i}.png", int(Y[i])] for i in EVERY]})
        ),
    ),
    "kinds.xlsx may list its images": lambda r: (pictures(r, "a{third}_{i}.png", EVERY), (r / "kinds.xlsx").touch()),
    "(?s)--label-column last: 48 images in 4 classes.*boxes for detection": lambda r: (
        pictures(r, "p{i}.png", EVERY),
        text(r / "a.csv", ([f"p{i}.png", i % 7, i % 5, 9 + i % 3, 9 + i % 2, f"k{Y[i]}"] for i in EVERY)),
    ),
    "line 2: a b looks like several labels": lambda r: labelled(r, ["a b", "a", "b", "b a"]),
    r"line 2: a\|x looks like several labels.*--label-column": lambda r: labelled(r, ["a|x", "a", "x", "c"]),
    "line 3: .'a', 'b'. is several labels": lambda r: labelled(r, ["['a']", "\"['a', 'b']\""]),
    "the label is 0?3, and other rows have 0?3": lambda r: labelled(r, ["03", "3", "4"]),
    "m.csv has no label in its column Label": lambda r: labelled(r, [""]),
    "has only the class good. The others .k0, k1, k2, k3. are only in its test part": lambda r: pictures(
        r, "train/good/{i}.png", TRAIN, "test/k{y}/{i}.png", TEST
    ),
    "the folder test may be a class": lambda r: (pictures(r, "{y}/{i}.png", EVERY), others(r, "test/{i}.png")),
    "a pickle.*np.savez": lambda r: (r / "data_batch_1").write_bytes(pickle.dumps({}, 2)),
    "MATLAB.*loadmat": lambda r: (r / "train.mat").write_text("MATLAB"),
    "HDF5.*h5py": lambda r: (r / "usps.h5").write_text("HDF"),
    "not a zip": lambda r: (r / "d.zip").write_text("PK"),
    "not Parquet": lambda r: (r / "d.parquet").write_text("PAR1"),
    "line 1: the limit is 8,000,000": lambda r: (r / "d.csv.gz").write_bytes(gzip.compress(b"0," * 10**7, 1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_layout_is_refused_with_its_reason(tmp_path, message):
    REFUSED[message](tmp_path)
    entries = list(tmp_path.iterdir())
    for path in [tmp_path, *entries * (len(entries) == 1)]:
        with pytest.raises(DepthlawError, match=message):
            load_dataset(str(path))


def test_the_label_column_settles_a_doubt(tmp_path):
    pictures(tmp_path / "a", "g{half}/{y}/{i}.png", EVERY)
    assert [
        len(load_dataset(str(tmp_path / "a"), Reading(label_column=level)).classes) for level in ("first", "last")
    ] == [2, 4]
    assert len(load_dataset(str(npz(tmp_path, x=X, y=[9, *Y[1:]])), Reading(label_column="first")).classes) == 5
    assert (
        len(
            load_dataset(
                str(npz(tmp_path, x=X, fine_labels=Y, coarse_labels=Y // 2)), Reading(label_column="coarse")
            ).classes
        )
        == 2
    )


def skin_lesions(root):
    pictures(root, "skin_images_part_{third}/IM_{i}.png", EVERY)
    rows = ([f"L{i // 8}{Y[i]}", f"IM_{i}", f"k{Y[i]}", "ab"[i % 3 % 2]] for i in EVERY)
    text(root / "metadata.csv", [["lesion_id", "image_id", "dx", "dx_type"], *rows])


def with_masks(photos, masks):
    return lambda r: (pictures(r, photos, EVERY), pictures(r, masks, EVERY, pixels=X // 86))


# Each layout, and the flags that its refusal must offer for the plain file's images.
CHOICES = {
    "a table of several columns": (skin_lesions, {"label_column": "dx"}),
    "folders that a table contradicts": (
        lambda r: (
            pictures(r, "site{third}/p{i}.png", EVERY),
            text(r / "m.csv", [["file", "kind"], *([f"p{i}.png", Y[i]] for i in EVERY)]),
        ),
        {"labels": "m.csv"},
    ),
    "a table that the folders contradict": (
        lambda r: (
            pictures(r, "{y}/p{i}.png", EVERY),
            text(r / "m.csv", [["file", "sex"], *([f"p{i}.png", "fmx"[i % 3]] for i in EVERY)]),
        ),
        {"labels": "folders"},
    ),
    "names that cross the folders": (lambda r: pictures(r, "day{third}/k{y}.{i}.png", EVERY), {"labels": "names"}),
    "two tables of labels": (
        lambda r: (
            pictures(r, "p{i}.png", EVERY),
            [
                text(r / f"{n}.csv", [["file", "label"], *([f"p{i}.png", y[i]] for i in EVERY)])
                for n, y in (("coarse", Y // 2), ("fine", Y))
            ],
        ),
        {"labels": "fine.csv"},
    ),
    "masks by their ending": (with_masks("{y}/a ({i}).png", "{y}/a ({i})_mask.png"), {"images": "!*_mask*"}),
    "masks by their start": (with_masks("{y}/{i}.png", "{y}/mask_{i}.png"), {"images": "!*mask*"}),
    "two endings": (with_masks("{y}/{i}_rgb.png", "{y}/{i}_outline.png"), {"images": "*rgb*"}),
    "masks as a class": (with_masks("{y}/p{i}.png", "masks/p{i}.png"), {"images": "!*masks/*"}),
    "masks as a class for each": (with_masks("{y}/p{i}.png", "{y}_mask/p{i}.png"), {"images": "!*_mask/*"}),
    "turned copies": (with_masks("{y}/p{i}.png", "{y}/p{i}_rot90.png"), {"images": "!*_rot90*"}),
    "two suffixes": (with_masks("{y}/{i}.bmp", "{y}/{i}.png"), {"images": "*.bmp"}),
    "two trees": (with_masks("colour/{y}/{i}.png", "cut out/{y}/{i}.png"), {"images": "colour/*"}),
    "two folders for one table": (
        lambda r: (
            with_masks("photos/p{i}.png", "notes/outlines/p{i}.png")(r),
            text(r / "notes/m.csv", [["file", "label"], *([f"p{i}", Y[i]] for i in EVERY)]),
        ),
        {"images": "photos/*"},
    ),
}


@pytest.mark.parametrize("layout", CHOICES)
def test_a_refusal_shows_each_reading_with_its_counts_and_flags(tmp_path, layout):
    build, flags = CHOICES[layout]
    build(root := tmp_path / "in")
    ((key, value),) = flags.items()
    with pytest.raises(
        DepthlawError, match=re.escape(f"{flag_name(key)} {shlex.quote(value)}: 48 images in 4 classes")
    ):
        load_dataset(str(root))
    assert load_dataset(str(root), Reading(**flags)).sha256 == load_dataset(str(npz(tmp_path, x=X, y=Y))).sha256


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"images": "*.gif"}, "matches no file"),
        ({"labels": "gone.csv"}, "gone.csv is not a file"),
        ({"label_column": "diagnosis"}, "named diagnosis. Give one of: lesion_id, image_id, dx"),
        ({"label_column": "dx", "group_column": "patient"}, "named patient"),
        ({"label_column": "choice"}, "no column of .*export.csv names the images"),
    ],
)
def test_a_flag_that_fits_nothing_is_refused(tmp_path, flags, message):
    skin_lesions(tmp_path)
    text(tmp_path / "export.csv", [["image", "choice"], *([f"other{i}.png", Y[i]] for i in EVERY)])
    with pytest.raises(DepthlawError, match=message):
        load_dataset(str(tmp_path), Reading(**flags))


def test_a_table_of_labels_may_lie_elsewhere_and_one_dataset_of_several_be_chosen(tmp_path):
    plain = load_dataset(str(npz(tmp_path, x=X, y=Y))).sha256
    pictures(tmp_path / "in", "p{i}.png", EVERY)
    text(tmp_path / "l.csv", [["file", "label"], *([f"p{i}.png", Y[i]] for i in EVERY)])
    assert load_dataset(str(tmp_path / "in"), Reading(labels=tmp_path / "l.csv")).sha256 == plain
    idx_pair(tmp_path / "e", "digits-train", EVERY), idx_pair(tmp_path / "e", "letters-train", EVERY, pixels=~X)
    assert load_dataset(str(tmp_path / "e"), Reading(images="digits*")).sha256 == plain


def test_a_zip_keeps_utf_8_names_that_lack_their_flag_and_deep_ones_are_refused(tmp_path):
    zipped(tmp_path, lambda inner: pictures(inner, "QQber{y}/{i}.png", EVERY))
    (path := tmp_path / "all.zip").write_bytes(path.read_bytes().replace(b"QQber", "über".encode()))
    assert load_dataset(str(path)).classes[0] == "über0"
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/" * 1500 + "1.png", "")
    with pytest.raises(DepthlawError, match="1,500 levels of folders; the limit is 64"):
        load_dataset(str(path))


def test_photos_are_read_in_little_more_memory_than_they_take(tmp_path, monkeypatch):
    monkeypatch.setattr("depthlaw.data.assemble.CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr("depthlaw.data.pixels.CHUNK", 1 << 16)
    pixels = np.random.default_rng(0).integers(0, 256, (48, 200, 200, 3), np.uint8)
    pictures(tmp_path, "{y}/{i}.bmp", EVERY, "{y}/copy{i}.bmp", TEST[:2], pixels=pixels)
    load_dataset(str(tmp_path))  # so that imports are not counted
    tracemalloc.start()
    assert len(load_dataset(str(tmp_path))) == 48
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * pixels.nbytes


def test_an_images_file_finds_its_own_labels_beside_it(tmp_path):
    save(tmp_path, x_train=X[TRAIN], y_train=Y[TRAIN], x_test=X[TEST], y_test=Y[TEST])
    assert len(load_dataset(str(tmp_path / "x_test.npy"))) == 12


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("header", [0, 1])
def test_a_csv_in_any_usual_encoding(tmp_path, encoding, header):
    path = table(tmp_path, kaggle_rows(X, np.array(["café", "thé"])[Y % 2])[1 - header :], encoding=encoding)
    assert load_dataset(str(path)).classes == ("café", "thé")


@pytest.mark.parametrize("classes", [("狗", "猫"), ("Кот", "Пёс"), ("m²", "m³"), ("007", "08"), ("dog", "hot dog")])
def test_labels_in_a_table_keep_their_letters(tmp_path, classes):
    labelled(tmp_path, classes)
    assert load_dataset(str(tmp_path)).classes == classes


@pytest.mark.parametrize("parts", [("",), ("train/", "valid/", "test/")])
@pytest.mark.parametrize("within", ["", "clip{at}/"])
@pytest.mark.parametrize(
    "classes",
    [
        ("invalid", "valid"),
        ("blurry", "invalid", "valid"),
        ("mask", "no_mask"),
        ("cap", "mask", "scarf"),
        ("incorrect_mask", "with_mask", "without_mask"),
        ("0", "00", "000", "1.0"),
    ],
)
def test_a_folder_among_class_folders_is_a_class_under_its_own_name(tmp_path, classes, within, parts):
    for i in EVERY:  # each class counts its files from 0
        at, number = i % len(classes), i // len(classes)
        pictures(tmp_path, f"{parts[number % len(parts)]}{classes[at]}/{within.format(at=at)}{number}.png", [i])
    dataset = load_dataset(str(tmp_path))
    assert (dataset.classes, len(dataset)) == (classes, 48) and dataset.is_test.any() == bool(parts[1:])


@pytest.mark.parametrize("name", ["test", "images", "prediction"])
def test_a_doubtful_folder_is_a_class_within_parts_or_when_asked(tmp_path, name):
    for root, parts, reading in (("a", [""], Reading(labels="folders")), ("b", ["train/", "test/"], Reading())):
        for i in EVERY:
            pictures(tmp_path / root, f"{parts[i % len(parts)]}{('cat', 'dog', name)[i % 3]}/{i}.png", [i])
        dataset = load_dataset(str(tmp_path / root), reading)
        assert (dataset.classes, len(dataset)) == (("cat", "dog", name), 48)


def test_one_hot_columns_keep_their_capitals_and_a_middle_column_can_be_named(tmp_path):
    pictures(tmp_path, "p{i}.png", EVERY)
    text(tmp_path / "m.csv", [["file", "Coat Rack", "Top Hat"], *([f"p{i}.png", i % 2, 1 - i % 2] for i in EVERY)])
    assert load_dataset(str(tmp_path)).classes == ("Coat Rack", "Top Hat")
    text(tmp_path / "m.csv", ([f"p{i}.png", i % 3, f"k{Y[i]}", i % 5, i % 2] for i in EVERY))
    assert load_dataset(str(tmp_path), Reading(label_column="2")).classes == ("k0", "k1", "k2", "k3")


def test_class_names_are_kept_as_they_are(tmp_path):
    text(tmp_path / "d.csv", kaggle_rows(X, ["AB-"] * 3 + ["AB+"] * 45))
    assert load_dataset(str(tmp_path / "d.csv")).classes == ("AB+", "AB-")
    pictures(tmp_path / "f", "train/{i}.png", TRAIN, "test_tube/{i}.png", TEST[:6], "null/{i}.png", TEST[6:])
    assert load_dataset(str(tmp_path / "f")).classes == ("null", "test_tube", "train")
    (tmp_path / "h").mkdir()
    hugging_face(tmp_path / "h", test_labels=Y * 0 - 1)
    dataset = load_dataset(str(tmp_path / "h"))
    assert (dataset.classes, len(dataset), dataset.official_test) == (("z", "y", "x", "w"), 36, None)


def test_the_plan_shows_a_latin_1_class_and_what_was_left_out(cli, tmp_path):
    pictures(tmp_path / "d\udce9", "caf\udce9{y}/{i}.png", EVERY, "caf\udce9{y}/copy{i}.png", TEST)
    result = cli("sweep", "--data", "d\udce9", "--grids", 4, "--depths", 1, "--epochs", 1, "--channels", 2)
    assert result.returncode == 0 and r"caf\xe90" in result.stdout and "Left out 12 duplicate images" in result.stdout
