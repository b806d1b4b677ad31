"""Compares a stored run with the same run trained again."""

import numpy as np

from depthlaw.store.study import Run


def difference(stored: Run, again: Run) -> str | None:
    """Why a run that was trained again differs from the stored one, or None. It names the earliest cause."""
    causes = {
        "different data: the scaled images differ": stored.hashes.data != again.hashes.data,
        "different initial weights: NumPy drew other numbers": stored.hashes.initial != again.hashes.initial,
        "different order of images: NumPy drew other numbers": stored.hashes.order != again.hashes.order,
        "different arithmetic: the same start gave other weights": stored.hashes.weights != again.hashes.weights,
        "different results from the same weights": _scores(stored) != _scores(again),
        "different losses from the same weights": not _same_losses(stored, again),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _scores(run: Run) -> tuple[object, ...]:
    return run.acc, run.train_acc, run.test_acc, run.balanced, run.correct and run.correct_bits().tobytes()


def _same_losses(stored: Run, again: Run) -> bool:
    """Whether the losses agree but for their last decimal, which depends on the C library's logarithm."""
    first, second = (np.array(run.loss, float) for run in (stored, again))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-12, atol=1.5e-6, equal_nan=True)
