"""The findings in words. The terminal, the page and the JSON all say these same things."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from depthlaw.analysis.findings import Reason
from depthlaw.analysis.law import CONSTANT_WITHIN, Law, moves
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.peaks import Estimate
from depthlaw.data.public_sets import CIFAR_COPY, public_name
from depthlaw.report.final import model_sentence, score_sentences
from depthlaw.report.scale import cost, depth_range, exact, listed, rough_depth
from depthlaw.report.subject import Report, ReportSet
from depthlaw.settings.declare import as_text
from depthlaw.store.final import Final
from depthlaw.support.terminal import counted

RULES = {
    "constant": "The same depth at every size",
    "reach": "Reach (deep enough for one position to see the whole image)",
    "logarithmic": "Logarithmic, ceil(log2 n)",
}
MOST_GRIDS_IN_WORDS = 6
NO_GOOD_SHORT_RUN = "No short run beat the commonest class by more than luck. Check the labels, or add images."


def estimate(found: Estimate, prefix: str = "about ") -> str:
    """A depth with its interval in words, such as "about 5.4 (4.3 to 6.6)" or "7 or deeper"."""
    if found.is_anywhere():
        return "anywhere"
    low, high = depth_range(found.low, found.high)
    below, beyond = found.bounds()[0] == 0, math.isinf(found.bounds()[1])
    if beyond or below:
        return f"{low} or deeper" if beyond else f"{high} or shallower"
    return low if low == high else f"{prefix}{rough_depth(found.depth)} ({low} to {high})"


def use(report: Report, arm: Arm, where: str = "") -> str:
    """The sentence that recommends an arm, with its score and costs."""
    assert arm.mean is not None
    costs = [f"{cost(count)} {unit}" for count, unit in ((arm.values, "values"), (arm.macs, "multiplies")) if count]
    facts = ", ".join([report.scale.score(arm.mean), *costs])
    return f"Use depth {exact(arm.depth)} at {report.scale.size(arm.grid)}{where}: {facts}."


def overall(report_set: ReportSet) -> str | None:
    """The depth to use, among all the compared reports."""
    if not (found := report_set.recommended()):
        return None
    names = zip(report_set.reports, report_set.short_names(), strict=True)
    return use(*found, f" with {next(name for report, name in names if report is found[0])}")


def recommendation(report: Report) -> str | None:
    """The depth to use, and what the best depth at that grid would gain."""
    findings, arm = report.findings, report.findings.recommendation
    if arm is None:
        return "No trained model is within the budget." if findings.curves else None
    if arm.grid not in findings.fits or findings.peaks[arm.grid].is_anywhere():
        return use(report, arm)
    fit, peak = findings.fits[arm.grid], findings.peaks[arm.grid]
    curve = fit.draws.mean(axis=0)
    gain = float(curve.max() - np.interp(math.log(arm.depth), np.log(fit.depths), curve))
    opening = f"{use(report, arm)} The best depth there is {estimate(peak)}"
    if report.scale.rounds_to_zero(gain):
        return f"{opening}."
    return f"{opening}, and {'the depths tried gain' if peak.edge else 'gains'} {report.scale.gap(gain)}."


def exponents(law: Law) -> str:
    """The law's exponent with its interval, rounded outwards so that it never claims more than was found."""
    low, high = (
        f"{outwards(end * 100) / 100:.2f}" if math.isfinite(end) else None
        for end, outwards in ((law.low, math.floor), (law.high, math.ceil))
    )
    span = f"{low} to {high}" if low and high else f"at least {low}" if low else f"at most {high}"
    return span if law.exponent is None or not (low and high) else f"{law.exponent:.2f} ({span})"


def answer(report: Report) -> str:
    """The sentence that says whether the best depth moves with the size."""
    verdict, law, symbol = report.findings.verdict, report.findings.law, report.scale.symbol()
    if "no result" in verdict.reasons:
        return f"No result, so the question is unresolved: {_no_result(report)}."
    power = ""
    if law:
        power = (
            f" In depth = a * {symbol}^b, b is {exponents(law)}."
            if law.fits
            else f" No power law fits: {_moves_between_grids(report)}."
        )
    if verdict.word == "constant":
        return f"The best depth is constant: it changes by less than {symbol}^{CONSTANT_WITHIN}.{power}"
    if verdict.word != "unresolved":
        return f"The best depth {verdict.word} with {symbol}.{power}"
    return f"Whether the best depth moves with {symbol} is unresolved: {'; '.join(reasons(report))}.{power}"


def _moves_between_grids(report: Report) -> str:
    """What the best depth does from each grid to the next."""
    peaks, size = report.findings.peaks, report.scale.size
    clear, words = moves(peaks), []
    for a, b in pairwise(peaks):
        verb = "rise" if peaks[b].depth > peaks[a].depth else "fall"
        words.append(f"{f'{verb}s' if (a, b) in clear else f'may {verb}'} from {size(a)} to {size(b)}")
    return f"it {listed(words)}" if len(peaks) <= MOST_GRIDS_IN_WORDS else "see the best depth at each size"


def by_grid(report: Report) -> str | None:
    peaks = {grid: estimate(peak) for grid, peak in report.findings.peaks.items() if not peak.is_anywhere()}
    if not 1 < len(peaks) <= MOST_GRIDS_IN_WORDS:
        return None
    return f"The best depth is {listed([f'{text} at {report.scale.size(grid)}' for grid, text in peaks.items()])}."


def _short_runs_depth(report: Report, final: Final) -> str:
    """What the short runs of `find` say of the best depth at the final run's grid."""
    assert report.series
    size, peak = report.scale.size(final.scores.grid), report.findings.peaks.get(final.scores.grid)
    short, settings = report.series.settings.macs_target, final.run.settings
    runs = "the short runs" + (f", of {cost(short)} multiplies," if short and short != settings.macs_target else "")
    if not peak:
        return f"There were too few good short runs for a curve at {size}, so this depth is a guess."
    if settings.family.is_frozen:
        enough, gap = report.findings.enough[final.scores.grid], report.scale.gap(report.findings.goal.margin)
        found = "is not known" if enough.is_anywhere() else f"is {estimate(enough)}"
        return (
            f"As far as {counted(report.images, 'held-out image')} can tell, {counted(final.scores.depth, 'block')} "
            f"will be enough. At {size} the least depth within {gap} of the best {found}."
        )
    if peak.is_anywhere():
        return f"At {size}, {runs} could not tell the depths apart."
    is_deeper = settings.family.guide.depth_gain > 0 and final.scores.depth > peak.depth + 0.5
    leaning = " The choice leans deeper, since a long run gains more from depth." * is_deeper
    return f"At {size}, {runs} put the best depth at {estimate(peak)}.{leaning}"


def of_final(report: Report) -> list[str]:
    """The final run of `find`: its model, its test score, its worst classes and the best depth."""
    final = report.final
    return [model_sentence(final), *score_sentences(final), _short_runs_depth(report, final)] if final else []


def headline(report: Report) -> list[str]:
    """The few plain lines that a report leads with."""
    opening: Sequence[str | None] = of_final(report) or [recommendation(report)]
    return [line for line in (*opening, by_grid(report), answer(report)) if line]


def _no_result(report: Report) -> str:
    if not any(arm.seeds for arm in report.arms):
        return "every run diverged" if report.arms else "no run has finished"
    return "no depth both trained reliably and beat the commonest class by more than luck"


def reasons(report: Report) -> list[str]:
    findings, sizes = report.findings, report.scale.sizes
    bounds = [
        grid for grid, peak in findings.peaks.items() if peak.is_bound() and findings.best_sets[grid].excludes_any()
    ]
    # Only an edge that stands out from the noise says where the peak is.
    rising = [grid for grid in bounds if findings.best_sets[grid].best_set == findings.best_sets[grid].depths[-1:]]
    edge = f"the peak may lie outside the depths tried at {sizes(bounds)}"
    if rising:
        edge = f"the deepest depth is still the best at {sizes(rising)}, so the peak is at or beyond the edge"
    few = sorted(findings.curves.keys() - findings.fits.keys())
    tied = [grid for grid, each in findings.best_sets.items() if len(each.top) == len(each.depths) > 1]
    where_single = f" at {sizes(sorted(findings.peaks.keys() - findings.judging.keys()))}" if findings.judging else ""
    words: dict[Reason, str] = {
        "no result": _no_result(report),
        "one grid": f"only one {'size' if report.scale.size_name else 'grid'} has results",
        "few depths": f"a curve needs three depths, and there are fewer at {sizes(few)}",
        "one seed": f"with only one seed for each depth{where_single}, the noise is unknown",
        "ties": f"the depths tie exactly at {sizes(tied)}",
        "mixed": "it rises between some grids and falls between others",
        "edge": edge,
        "noise": "the noise is too large to tell",
    }
    return [words[reason] for reason in findings.verdict.reasons]


def scope(report: Report) -> str:
    """The sentence that says what was trained, on which data and how."""
    if report.series is None:
        points = counted(len(report.arms), "pair")
        return f"{points} of size and depth, from {report.path.name}."
    series, settings = report.series, report.series.settings
    told = {"epochs", "lr", "split", "hidden_target", "held_out_from", series.tuned}
    recipe = [
        f"{key} {as_text(value)}"
        for key, value in settings.changed().items()
        if key in settings.declared() and key not in told
    ]
    rate = "" if series.tuned == "lr" else f" at lr {settings.lr:g}"
    recipe += [f"{series.tuned} tuned"] * bool(series.tuned) + ["dense engine"] * (settings.arithmetic == "dense")
    epochs = [] if series.tuned == "epochs" else [counted(settings.epochs, "epoch") + rate]
    runs = counted(len(series.all_runs()), "short run" if series.final else "run")
    epochs = epochs if settings.has("epochs") else ["a linear head on frozen blocks"]
    return (
        f"{runs} on {public_name(settings.data, series.manifest.data.name)}: {settings.n_train:,} training and "
        f"{settings.n_test:,} held-out images, {', '.join([*epochs, *recipe])}."
    )


def agreement(report: Report) -> str:
    found = {grid: each.agreement for grid, each in report.findings.currencies.items()}
    phrases = {"agree": "agree", "disagree": "disagree", "unresolved": "cannot be told apart"}
    parts = [
        f"{phrase} at {report.scale.sizes(grid for grid in found if found[grid] == word)}"
        for word, phrase in phrases.items()
        if word in found.values()
    ]
    return (
        f"The three currencies {'; they '.join(parts)}. Accuracy divided by cost favours the cheapest model almost "
        "by construction, so a budget (--max-values, --max-macs) says more."
    )


def rules(report: Report) -> list[str]:
    """The law of the depth that is enough, and each rule that the runs could judge."""
    law, symbol = report.findings.enough_law, report.scale.symbol()
    lines = []
    if law and law.fits and math.isfinite(law.high - law.low):
        lines.append(f"The depth that is enough goes as {symbol}^b with b {exponents(law)}.")
    for rule in report.findings.rules:
        if rule.status != "not tested":
            where = f" at {report.scale.sizes(rule.grids)}" if rule.grids else ""
            untested = f"; not tested at {report.scale.sizes(rule.untested)}" if rule.untested else ""
            lines.append(f"{RULES[rule.rule]}: {rule.status}{where}{untested}.")
    return lines


def one_line(report: Report) -> str:
    series, findings = report.series, report.findings
    peaks = "; ".join(f"{report.scale.size(grid)}: {estimate(peak)}" for grid, peak in findings.peaks.items())
    marks = {
        "partial": series and series.missing,
        "damaged files": series and series.damaged(),
        "sample": series and series.manifest.data.is_sample,
        "JPEG copy of CIFAR-10": series and series.settings.data in CIFAR_COPY.identities,
    }
    flags = "".join(f", {mark}" for mark, holds in marks.items() if holds)
    return f"{findings.verdict.word}{flags}" + (f" ({peaks})" if peaks else "" if findings.curves else " (no result)")
