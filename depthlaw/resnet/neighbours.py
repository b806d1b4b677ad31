"""Finds the exact nearest neighbours by cosine, in bounded memory. Nothing here needs torch."""

import numpy as np

CHUNK_SCORES = 1 << 24


def top_k(index: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the scores and the rows of each query's `k` nearest vectors in `index`. All must have unit length.

    Equal scores rank by row, and a score that is NaN ranks last.
    """
    if k < 1 or index.ndim != 2 or queries.ndim != 2 or not len(index) or index.shape[1] != queries.shape[1]:
        raise ValueError(f"cannot find {k} neighbours of {queries.shape} in {index.shape}")
    k, index = min(k, len(index)), np.ascontiguousarray(index)
    # A matrix product may round equal rows differently, so each repeated row takes the score of its first copy.
    rows_as_bytes = index.view(f"V{index[0].nbytes}").ravel()
    _, firsts, groups = np.unique(rows_as_bytes, return_index=True, return_inverse=True)
    repeats = np.flatnonzero(firsts[groups] != np.arange(len(index)))
    originals = firsts[groups[repeats]]

    scores, rows = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    step = max(1, CHUNK_SCORES // len(index))
    for start in range(0, len(queries), step):
        for query, found in enumerate(queries[start : start + step] @ index.T, start):
            found[repeats] = found[originals]
            ranked = np.fmax(found, -np.inf)
            # The k-th best of a sample is a floor that few rows pass, so only those are sorted.
            sample = ranked[:: max(1, len(ranked) // (400 * k))]
            candidates = np.flatnonzero(ranked >= np.partition(sample, -k)[-k])
            rows[query] = candidates[np.argsort(-ranked[candidates], kind="stable")[:k]]
            scores[query] = found[rows[query]]
    return scores, rows
