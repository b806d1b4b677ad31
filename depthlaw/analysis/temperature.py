"""Temperature scaling (Guo et al., 2017) makes a model's probabilities as high as it is right, and changes no class."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

LOG_BOUNDS = (-3, 3)


def fit_temperature(logits: np.ndarray, labels: np.ndarray, balanced: bool = False) -> float:
    """Returns the divisor of the logits under which the labels are likeliest. If `balanced`, classes count equally.

    One more image is taken to have been given its runner-up's label, so a faultless model is not made certain.
    """
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    rows, runners_up = np.arange(len(labels)), np.argsort(logits, axis=1)[:, -2]

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.exp(log_temperature), axis=1)
        return -float(np.average(len(labels) * logs[rows, labels] + logs[rows, runners_up], weights=weights))

    return float(f"{np.exp(minimize_scalar(loss, bounds=LOG_BOUNDS, method='bounded').x):.3g}")
