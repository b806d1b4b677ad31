"""What a model remembers of its training pixels, and which scale some new images are on."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from depthlaw.data.dataset import Dataset
from depthlaw.data.pixels import CHUNK, range_of
from depthlaw.errors import DepthlawError

SCALE_FLAG = "--scale BLACK WHITE"
USUAL_WHITES = (15, 255, 1023, 4095, 16383, 65535)
MANY = 8
"""A batch of this many images nearly always spans the range of the median training image. Fewer may not."""
NEAR = 0.02
"""Values that are within this share of a scale's span count as equal."""


class Range(NamedTuple):
    """The values of black and of white."""

    black: float
    white: float

    def __str__(self) -> str:
        return f"{self.black:g} to {self.white:g}"

    @property
    def span(self) -> float:
        return self.white - self.black

    def share(self, value: float) -> float:
        """Where a value lies, from 0 at black to 1 at white."""
        return (value - self.black) / self.span


UNIT, BYTE, WORD, DIGITS = Range(0, 1), Range(0, 255), Range(0, 65535), Range(0, 16)
FLOAT_RANGES = (UNIT, Range(-0.5, 0.5), Range(-1, 1))
USUAL_RANGES = (*FLOAT_RANGES, DIGITS, *(Range(0, white) for white in USUAL_WHITES[1:]))
"""The common ways to store pixels, from the narrowest."""


@dataclass(frozen=True)
class PixelScale:
    """The scale and the brightness of a model's training pixels.

    All but `range` are measured from 0 at its black to 1 at its white, as the model takes its input.
    """

    range: Range
    """Black and white in the training data's files."""
    mean: float
    sd: float
    typical: Range
    """The darkest and the brightest pixel of the median training image."""
    faint: Range
    """The darkest and the brightest value that all but a hundredth of the training images reach."""

    @classmethod
    def measure(cls, dataset: Dataset) -> Self:
        """Measures a dataset. One that fills only a part of its type, such as 12 bits of 16, gets its real white."""
        lows, highs = (extreme(dataset.images, axis=(1, 2, 3)) for extreme in (np.min, np.max))
        stored, top = Range(*dataset.value_range), np.iinfo(highs.dtype).max
        real = Range(0, _white_of(highs * (stored.white / top))) if stored in (BYTE, WORD) else stored
        white = top * real.span / stored.span
        some = _some_of(dataset.images) / white
        typical, faint = (
            Range(float(np.quantile(lows, 1 - share)) / white, float(np.quantile(highs, share)) / white)
            for share in (0.5, 0.01)
        )
        return cls(real, float(some.mean()), float(some.std()), typical, faint)

    @classmethod
    def estimate(cls, value_range: tuple[float, float], mean: float, sd: float) -> Self:
        """Estimates the scale for a model that was stored with only the mean and deviation of its pixels."""
        return cls(Range(*value_range), mean, sd, Range(max(0, mean - sd), mean + sd), Range(mean, mean))

    def share_of(self, value_range: tuple[float, float]) -> float:
        """How much of a dataset's `value_range` its pixels really use, from 0 to 1."""
        return self.range.span / Range(*value_range).span

    def range_for(self, source: object, images: np.ndarray, from_photos: bool) -> Range:
        """The scale that the images are on. If that is not certain, they are refused."""
        values = Range(*range_of(source, images))
        some = _some_of(images).astype(np.float64)
        narrowest = next((each for each in USUAL_RANGES if _holds(each, values, 1e-3)), None)
        expected = self.typical if len(images) >= MANY else self.faint
        found: Range | None = None
        if (
            values == (self.range.black,) * 2
            or (from_photos and self._is_a_dark_photo(images))
            or (self._fits(values, some) and not self._looks_narrower(values, narrowest, expected, images.dtype))
        ):
            found = self.range
        elif narrowest and self._is_surely_on(narrowest, values, some, expected, images.dtype):
            found = narrowest
        if found is None:
            problem = f"pixels run from {values}, and the model's own data was on a scale from {self.range}"
        elif self._is_far_brighter(found.share(float(some.mean()))):
            mean = self.range.black + self.mean * self.range.span
            problem = (
                f"pixels average {some.mean():.3g}, and the model's own data was on a scale that averaged {mean:.3g}"
            )
        else:
            return found
        raise DepthlawError(
            f"{source}: {problem}. Save them on that scale, or give the values of their black and white with "
            f"{SCALE_FLAG}."
        )

    def unlike(self, brightness: np.ndarray) -> list[str]:
        """Returns a sentence if images of these mean values are plainly brighter or darker than the training images."""
        mean = float(brightness.mean())
        if abs(mean - self.mean) <= self.sd * (1 if len(brightness) >= MANY else 1.75):
            return []
        is_inverted = abs(1 - mean - self.mean) < abs(mean - self.mean) / 2
        return [
            f"These images are far {'brighter' if mean > self.mean else 'darker'} than the training images: on a scale "
            f"of 0 to 1 they average {mean:.2f}, against {self.mean:.2f}. So the classes may be wrong."
            + " If they are inverted, as dark strokes on white are for a model of light on dark, invert them first."
            * is_inverted
        ]

    def _is_a_dark_photo(self, images: np.ndarray) -> bool:
        """Whether these are 8-bit photos, and so few that they may all be dark by chance."""
        return self.range == BYTE and images.dtype == np.uint8 and len(images) < MANY

    def _is_far_brighter(self, mean: float) -> bool:
        return mean > max(8 * self.mean, self.mean + 4 * self.sd)

    def _fits(self, values: Range, some: np.ndarray) -> bool:
        """Whether the values may be on the model's own scale. Noise may carry some a little past black or white."""
        own = self.range
        if abs(values.span / own.span - 1) < NEAR / 10 and abs(own.share(values.black)) > 2 * NEAR:
            return False  # the whole scale has been shifted, as by taking away a mean
        # One photo from 0 to 1 may lie well inside a signed scale, but its 256 levels fall elsewhere.
        others = (each for each in FLOAT_RANGES if _holds(each, values, 1e-3) and not self._is_part_of(each))
        if own.black < 0 and not _has_8_bits_on(own, some) and any(_has_8_bits_on(each, some) for each in others):
            return False
        return _holds(own, values, 0.25) and np.abs(some - some.clip(*own)).mean() <= NEAR * own.span

    def _is_part_of(self, usual: Range) -> bool:
        """Whether the training data was on this signed scale, such as -1 to 1, even if it reached neither end."""
        signed = usual.black < 0 and self.range.black < 0
        return signed and _holds(usual, self.range, 1e-3) and _has_8_bits_on(usual, np.array(self.range))

    def _looks_narrower(self, values: Range, narrowest: Range | None, expected: Range, dtype: np.dtype) -> bool:
        """Whether values that lie within the model's own range use too little of it to be on that scale."""
        own = self.range
        if dtype == np.uint8 and own == narrowest == BYTE:  # dim, but eight bits all the same
            return False
        has_fewer_bits = dtype == np.uint8 and own.white > 2 * BYTE.white
        far_fainter = own.share(values.white) < expected.white / 4
        centred_elsewhere = own.black < 0 and own.share(values.black) > expected.black + 0.1
        if has_fewer_bits or far_fainter or centred_elsewhere:
            return True
        if not narrowest or narrowest.span > 0.8 * own.span or (dtype.kind != "f" and narrowest.black < 0):
            return False
        # The usual scale leaves out values that the training images nearly always had.
        return own.share(narrowest.black) > expected.black + NEAR or own.share(narrowest.white) < expected.white - NEAR

    def _is_surely_on(self, usual: Range, values: Range, some: np.ndarray, expected: Range, dtype: np.dtype) -> bool:
        # Dark 8-bit images have the values of digits, and images in the training data's units must not be stretched.
        if usual == DIGITS or self._is_part_of(usual):
            return False
        if usual == BYTE and dtype == np.uint8 and self.range in (UNIT, WORD):
            return True
        # The commonest scales are known by their type, or by their values being none that the training data could have.
        fractions = self.range.white >= USUAL_WHITES[0] and usual == UNIT
        known = usual in (UNIT, BYTE, WORD) and (dtype == np.uint8 or fractions or not self._fits(values, some))
        low, high = map(usual.share, values)
        reaches_its_ends = high >= 1 - NEAR and (usual.black == 0 or low <= NEAR)
        like_training = high >= 0.6 * expected.white and low <= expected.black + 0.25
        # A range that only the training data's own extremes gave may be in units that are not brightness at all.
        same_units = (
            self.range.black == 0
            or self.range in USUAL_RANGES
            or abs(usual.share(float(some.mean())) - self.mean) <= self.sd / 2
        )
        return (known or reaches_its_ends) and like_training and same_units


def _holds(scale: Range, values: Range, tolerance: float) -> bool:
    return -tolerance <= scale.share(values.black) and scale.share(values.white) <= 1 + tolerance


def _has_8_bits_on(scale: Range, values: np.ndarray) -> bool:
    levels = (values - scale.black) * (255 / scale.span)
    return bool(np.abs(levels - levels.round()).max() < 0.01)


def _some_of(images: np.ndarray) -> np.ndarray:
    """Evenly spaced images, few enough to be held as floats."""
    return images[:: -(-images.size // CHUNK)]


def _white_of(peaks: np.ndarray) -> float:
    """The next usual white above the images' brightest pixels, or a lower value at which many of them are cut off."""
    peak = round(peaks.max())
    usual = next(white for white in USUAL_WHITES if white >= peak)
    cut_off = np.mean(peaks.round() == peak) >= 0.1
    return peak if cut_off and peak < usual * (0.5 if usual == BYTE.white else 1 - NEAR) else usual
