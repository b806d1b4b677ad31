"""The description of a dataset that results keep, so that a report needs no images."""

from typing import Self

from pydantic import Field

from depthlaw.data.dataset import Dataset
from depthlaw.settings.reading import Fit
from depthlaw.settings.recipe import GROUPING_SPLITS
from depthlaw.support.records import Record, is_absent


class DataInfo(Record):
    """What the data was. Its identity is a hash of its content, not this name."""

    name: str
    builtin: bool
    """Whether `--data NAME` finds it."""
    images: int
    official_test: int
    """The number of images in the data's own test part."""
    shape: tuple[int, int, int]
    """Height, width and channels."""
    classes: tuple[str, ...]
    pool: int | None = Field(None, exclude_if=is_absent)
    """With a split that keeps groups, how many images the training and held-out parts can have together in any case."""
    enlarged_from: int | None = Field(None, exclude_if=is_absent)
    """The photos' usual side, if they were read at a larger one."""
    fit: Fit | None = Field(None, exclude_if=is_absent)
    """How photos of another shape were brought to `shape`: see `Framing`."""
    test_is_related: bool = Field(False, exclude_if=lambda value: not value)
    """Whether the data's own test part has images of the same sequences as its training part."""

    @classmethod
    def of(cls, dataset: Dataset, split: str = "pooled") -> Self:
        pool = dataset.pool(split) if split in GROUPING_SPLITS else None
        return cls(
            name=dataset.name,
            builtin=dataset.builtin,
            images=len(dataset),
            official_test=int(dataset.is_test.sum()),
            shape=dataset.images.shape[1:],
            classes=dataset.classes,
            pool=pool.sure_size() if pool else None,
            enlarged_from=dataset.enlarged_from,
            fit=dataset.fit,
            test_is_related=bool(pool and pool.shares_with_test),
        )

    @property
    def is_sample(self) -> bool:
        return self.builtin and self.name == "sample"
