"""What the name of a column says about it, in the words of the common experiment trackers."""

import re
from typing import Literal

ColumnRole = Literal["seed", "progress", "subject", "label", "record", "setting", "outcome", "unknown"]
"""What a column of a table of runs holds.

Progress counts how long a run trained. A subject, such as `model_name`, may name a kind of run or a single one.
A label tells one run from another, as an id does. A record is other bookkeeping, such as a date or a host.
"""


def _any_word(words: str) -> str:
    return rf"\b({'|'.join(words.split())})\b"


SETTINGS_PREFIX = re.compile(r"(params?|hparams|hp|config|cfg|args)[._/:]", re.IGNORECASE)
OUTCOMES_PREFIX = re.compile(r"(metrics|summary|system)[./:]|(values|user_attrs|system_attrs)_|_", re.IGNORECASE)

LOWER = "loss|error|perplexity|cross ?entropy|" + _any_word(
    "ppl err nll xent wer cer rmse mse mae mape rmsle bpc bpb bpd fid lpips ece brier regret latency"
)
SHARE = "accuracy|" + _any_word(r"acc\d* top\d+ f1 auc auroc auprc m?ap\d* m?iou dice precision recall success")
HIGHER = SHARE + "|" + _any_word(r"rewards? returns? bleu\d* rouge\w* psnr ssim r2 mcc ndcg mrr")
REVERSING = "^1 |" + _any_word("neg negative minus inv inverse delta diff drop gap gain reduction improvement std sd")

_COUNTER = _any_word("epochs? (time)?steps? iter(ation)?s? updates tokens")
_QUALIFIER = _any_word(
    "n num max total global trainer train training trained current last final completed run seen since restore"
)
_SUBJECT = _any_word("dataset data task benchmark env model arch architecture optimi[sz]er scheduler method variant")
ROLES: list[tuple[ColumnRole, str]] = [
    ("seed", r"seeds?( \w+)?$|random state$|" + _any_word("rng fold rep repeat repetition replicate replica") + "$"),
    ("progress", rf"^({_QUALIFIER} )*{_COUNTER}( {_QUALIFIER})*$"),
    ("subject", _SUBJECT + " (name|id|path|dir|file|version)"),
    ("label", r"^(unnamed \d+|level 0)?$|" + _any_word("id uuid name run trial number index idx version") + "$"),
    (
        "setting",
        _any_word(
            "lr learning.rate wd decay dropout momentum batch.?size bs warmup clip max.grad.norm smoothing temperature "
            r"alpha beta\d? gamma lambda eps epsilon coef coeff weight(?!.norm) width hidden heads channels "
            "drop.?path grad.acc"
        )
        + "(?!.*(loss|error|acc|accuracy|time)$)",
    ),
    (
        "record",
        _any_word(
            "(run|wall|date|timestamp|datetime|elapsed)(time)? time(?!.steps) duration seconds? secs? minutes hours "
            "created updated started finished.at heartbeat host(name)? pid ip port node machine device gpus? cpu "
            "hardware engine worker job user(name)? owner author entity project sweep group experiment tags? notes? "
            "comments? remarks? description url uri (log)?dir path folder file(name)? checkpoint ckpt commit git "
            "hash sha source wandb mlflow memory mem throughput"
        ),
    ),
    (
        "outcome",
        f"{LOWER}|{HIGHER}|" + _any_word("score value metric objective best stopped stop.epoch (grad|weight).norm"),
    ),
]
"""The first pattern that a name matches gives its role."""


def _words(name: str) -> str:
    """A column's name as plain words without a tracker's prefix, such as "val acc" for `metrics.valAcc`."""
    prefix = SETTINGS_PREFIX.match(name) or OUTCOMES_PREFIX.match(name)
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name[prefix.end() if prefix else 0 :]).casefold()
    return re.sub(r"\btop (?=\d)", "top", " ".join(re.findall(r"[^\W_]+", spaced)))


def role_of(name: str) -> ColumnRole:
    """The role that a column's name suggests. A prefix, as in `params.x` or `metrics.x`, tells input from outcome."""
    words = _words(name)
    role: ColumnRole = next((role for role, pattern in ROLES if re.search(pattern, words)), "unknown")
    if role in ("setting", "outcome", "unknown"):
        return "setting" if SETTINGS_PREFIX.match(name) else "outcome" if OUTCOMES_PREFIX.match(name) else role
    return role


def is_state(name: str) -> bool:
    """Whether the column says how a run ended."""
    return bool(re.fullmatch(r"((run|trial|job) )?(state|status)", _words(name)))


def says_lowest(name: str) -> bool | None:
    """Whether the lowest of such scores is the best, or None if the name does not settle that."""
    words = _words(name)
    lower = bool(re.search(LOWER, words))
    higher = bool(re.search(HIGHER, re.sub(r"top\d+", "", words) if lower else words))
    return None if lower == higher or re.search(REVERSING, words) else lower


def is_share(name: str) -> bool:
    """Whether such scores run from 0 to 1, or to 100%, as accuracies do."""
    return says_lowest(name) is False and bool(re.search(SHARE, _words(name)))
