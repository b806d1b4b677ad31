"""What the names of files, folders and arrays say about the part of the data that they hold."""

import re
from enum import IntEnum


class Role(IntEnum):
    """What a part of a dataset is for. Of the parts that have labels, the last in this order is the test part."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


ROLES = {
    **dict.fromkeys(("train", "training", "trainval"), Role.TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), Role.VALIDATION),
    **dict.fromkeys(("test", "testing", "tests", "holdout", "heldout"), Role.TEST),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"), Role.TEST),
}
CHUNKS = {"part", "batch", "fold", "shard", "split", "chunk"}
FILLERS = {"set", "sets", "data", "dataset", "image", "images", "img", "imgs", "public", "private", "of"}
_JOINED = re.compile(
    r"([xy]|public|private)?(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)([xy]|set|data\w*|im\w+)?"
)


def words(name: str) -> list[str]:
    """The words and numbers of a name in lower case: `trainX`, `xtrain` and `x_train` all hold "x" and "train"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold().replace("t10k", "test")
    found: list[str] = []
    for word in re.findall(r"[^\W\d_]+|\d+", spaced):
        joined = _JOINED.fullmatch(word)
        found += filter(None, joined.groups()) if joined else [word]
    return found


def role_in(name: str) -> Role | None:
    """The role that a name mentions, unless it mentions none or several."""
    roles = {ROLES[word] for word in words(name) if word in ROLES}
    return roles.pop() if len(roles) == 1 else None


def role_of(*names: str) -> Role:
    """The role of what lies at the end of a path. The innermost name that mentions one decides."""
    return next((role for role in map(role_in, reversed(names)) if role is not None), Role.TRAIN)


def only_names_a_part(name: str) -> bool:
    """Whether a name says only which part of the data it is, as `test_set` and `batch2` do and `test_tube` does not."""
    found = words(name)
    said = {word for word in found if not word.isdigit()}
    numbered_chunk = len(found) > 1 and found[-2] in CHUNKS and found[-1].isdigit()
    return numbered_chunk or (said <= ROLES.keys() | CHUNKS | FILLERS and bool(said - {"public", "private", "of"}))


def set_name(*names: str) -> frozenset[str]:
    """The words of a path that say which dataset it belongs to, and not which part or shard of it."""
    unnumbered = (
        re.sub(r"-\d+-of-\d+(-[0-9a-f]+)?|(?<![a-zA-Z\d])\d+(?![a-zA-Z\d])|\d+(?=\.|$)", " ", n) for n in names
    )
    return frozenset(word for name in unnumbered for word in words(name)) - ROLES.keys() - CHUNKS - FILLERS
