"""The same images, saved in each way that people save them. Each writer returns the path for `--data`."""

import gzip

import numpy as np
from PIL import Image

from depthlaw.data.builtin.fashion import load_sample

NAMES = np.array(["ant", "Bee", "cat 2", "cat 10"])


def idx_bytes(array):
    code = {"uint8": 8, "float32": 13}[array.dtype.name]
    return (
        bytes([0, 0, code, array.ndim])
        + np.array(array.shape, ">u4").tobytes()
        + array.astype(array.dtype.newbyteorder(">")).tobytes()
    )


def idx(folder, x, y, pack=lambda content: content, suffix=""):
    (folder / f"train-labels-idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(y.astype(np.uint8))))
    (folder / f"train-images-idx3-ubyte{suffix}").write_bytes(pack(idx_bytes(x)))
    return folder / f"train-images-idx3-ubyte{suffix}"


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def table(folder, rows, separator=",", ending="\n", encoding="utf-8"):
    (folder / "data.csv").write_bytes("".join(separator.join(map(str, row)) + ending for row in rows).encode(encoding))
    return folder / "data.csv"


def kaggle_rows(x, y, label="label"):
    return [[label, *(f"pixel{at}" for at in range(x[0].size))], *([b, *a.ravel()] for a, b in zip(x, y, strict=True))]


def pictures(folder, x, y, convert=lambda image: image, parts=("",)):
    for at, (image, label) in enumerate(zip(x, y, strict=True)):
        (parent := folder / parts[at % len(parts)] / NAMES[label]).mkdir(parents=True, exist_ok=True)
        convert(Image.fromarray(image)).save(parent / f"{at}.PNG")
        (parent / f"._{at}.PNG").write_bytes(b"\0\5\26\7")
    (folder / ".DS_Store").write_bytes(b"\0")
    return folder


def flat(x):
    return x.reshape(len(x), -1)


ANY_COLOUR = {
    "idx": idx,
    "idx folder, gzipped": lambda f, x, y: idx(f, x, y, gzip.compress, ".gz").parent,
    "idx unpacked by a browser": lambda f, x, y: idx(f, x, y, suffix=".gz"),
    "npz, shuffled": lambda f, x, y: npz(f, images=x[::-1], labels=y[::-1]),
    "npz, Keras": lambda f, x, y: npz(f, x_train=x[:30], y_train=y[:30, None], x_test=x[30:], y_test=y[30:, None]),
    "npz, channels first": lambda f, x, y: npz(f, X=np.moveaxis(x.reshape(*x.shape[:3], -1), 3, 1), y=y + 1),
    "npz, floats and text": lambda f, x, y: npz(f, x=(x / 255).astype(np.float32), y=NAMES[y]),
    "npz, standardised and one-hot": lambda f, x, y: npz(f, x=(x / 255 - 0.286) / 0.353, y=np.eye(4)[y]),
    "npz, flat and wide": lambda f, x, y: npz(f, x=flat(x).astype(np.int64), y=y.astype(float)),
    "npz, flat planes": lambda f, x, y: npz(f, x=flat(np.moveaxis(x.reshape(*x.shape[:3], -1), 3, 1)), y=y),
    "npz, 16 bits": lambda f, x, y: npz(f, x=x * np.uint16(257), y=y),
    "Kaggle": lambda f, x, y: table(f, kaggle_rows(x, y)),
    "pandas": lambda f, x, y: table(
        f,
        [
            ["", *range(x[0].size), "Label"],
            *([at, *a.ravel(), NAMES[b]] for at, (a, b) in enumerate(zip(x, y, strict=True))),
        ],
    ),
    "pandas, unnamed": lambda f, x, y: table(f, [range(x[0].size + 1), *np.c_[flat(x), y]]),
    "Excel": lambda f, x, y: table(
        f,
        [
            ["sep=;"],
            *(
                [str(cell).replace(".", ",") for cell in row] + [""]
                for row in kaggle_rows((x / 255).round(4), y, "LABEL")
            ),
            [""] * 9,
        ],
        ";",
        "\r\n",
        "utf-8-sig",
    ),
    "Excel, Unicode text": lambda f, x, y: table(f, [["My images"], [], *kaggle_rows(x, y)], "\t", "\r\n", "utf-16"),
    "Kaggle, rearranged": lambda f, x, y: table(
        f, [["note", *row[:3:-1], "", *row[:4]] for row in kaggle_rows(x, [f"{b}E+00" for b in y])]
    ),
    "CSV, gzipped": lambda f, x, y: np.savetxt(f / "data.csv.gz", np.c_[flat(x), y], "%d", ",") or f / "data.csv.gz",
    "no header, label first": lambda f, x, y: table(f, np.c_[y, flat(x)]),
    "no header, label last": lambda f, x, y: table(f, [[f"{cell:.18e}" for cell in row] for row in np.c_[flat(x), y]]),
    "folder": pictures,
    "folder, RGBA in parts": lambda f, x, y: pictures(f, x, y, lambda image: image.convert("RGBA"), ("train", "test")),
}


def photo():
    rows, columns = np.indices((48, 64))
    return Image.fromarray(np.stack([rows * 5, columns * 4, (rows + columns) * 2], axis=2).astype(np.uint8))


def save_every_kind(folder, image=None):
    """Copies of `photo`, and whether each is grey."""
    folder.mkdir(exist_ok=True)
    image, turned = image or photo(), Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(np.asarray(image.convert("L")) * np.uint16(257))
    kinds = {"plain.JPG": image, "grey.png": image.convert("L"), "alpha.png": image.convert("RGBA"), "deep.png": deep}
    kinds |= {"palette.gif": image.quantize(), "cmyk.jpeg": image.convert("CMYK"), "deep.tif": deep}
    for name, each in kinds.items():
        each.save(folder / name)
    for name in ("turned.jpg", "turned.tiff"):
        image.rotate(90, expand=True).save(folder / name, exif=turned)
    for stray in (".DS_Store", "._plain.JPG", "notes.txt"):
        (folder / stray).write_bytes(b"\0")
    return {folder / name: name.startswith(("grey", "deep")) for name in (*kinds, "turned.jpg", "turned.tiff")}


def oblong_photos(folder, x, y, deep):
    """Photos of several shapes, whose pixels depend on how they are read: white icons, or else 12-bit ones."""
    for at, image in enumerate(x):
        (folder / str(y[at])).mkdir(parents=True, exist_ok=True)
        wide = np.pad(image, ((0, 0), (at % 3, 9))).repeat(1 + at % 2, 0).repeat(1 + at % 2, 1)
        icon = np.dstack([np.where(wide > 200, 90, 255).astype(np.uint8), np.uint8(255) * (wide > 20)])
        Image.fromarray(wide * np.uint16(16) if deep else icon).save(folder / f"{y[at]}/{at}.png")
    return folder


def clips(count=40, frames=10, seed=0):
    """Frames in which a garment drifts by a few pixels, their four random labels, and the clip of each."""
    rng, clip = np.random.default_rng(seed), np.arange(count).repeat(frames)
    subjects = load_sample().images[rng.choice(6000, count, replace=False), ..., 0]
    x = [np.roll(subject, (at % 2, at // 2 - 2), (0, 1)) for subject in subjects for at in range(frames)]
    return np.array(x), rng.permutation(np.arange(count) % 4)[clip], clip
