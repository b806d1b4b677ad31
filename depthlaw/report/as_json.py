"""The report as JSON. docs/reports.md lists the keys."""

import json
import math
from dataclasses import asdict
from typing import Any

from depthlaw.analysis.best_sets import ALPHA, BestSet
from depthlaw.analysis.findings import Findings
from depthlaw.analysis.law import Law
from depthlaw.analysis.noise import Arm
from depthlaw.analysis.peaks import Estimate
from depthlaw.report import forms, sentences
from depthlaw.report.advice import advise
from depthlaw.report.cautions import cautions
from depthlaw.report.subject import Report, ReportSet
from depthlaw.resnet.record import one_line as resnet_line
from depthlaw.settings.goal import Budget
from depthlaw.store.final import Final

DIGITS = 6
"""The significant digits kept of fitted numbers, whose last digits depend on the machine's linear algebra."""


def as_json(report_set: ReportSet) -> str:
    return json.dumps(describe_set(report_set), indent=2, allow_nan=False)


def describe_set(report_set: ReportSet) -> dict[str, Any]:
    """One report's findings, or for several a list of them under `studies`."""
    reports = report_set.reports
    studies = [describe(report) for report in reports]
    content: dict[str, Any] = studies[0] if len(studies) == 1 else {"studies": studies}
    if report_set.compared:
        for study, report in zip(studies[1:], reports[1:], strict=True):
            study["difference"] = _difference(report, reports[0])
        best = report_set.recommended()
        content["recommendation"] = best and {"study": best[0].name} | describe_recommendation(*best)
    others = {
        "resnets": {str(folder): resnet_line(folder) for folder in report_set.resnets},
        "unreadable": report_set.unreadable,
    }
    return content | {key: value for key, value in others.items() if value}


def _number(value: float | None) -> float | None:
    return float(f"{value:.{DIGITS}g}") if value is not None and math.isfinite(value) else None


def _with_interval(found: Estimate | Law | None) -> dict[str, Any] | None:
    if found is None:
        return None
    value, flag = ("exponent", "fits") if isinstance(found, Law) else ("depth", "edge")
    return {key: _number(getattr(found, key)) for key in (value, "low", "high")} | {flag: getattr(found, flag)}


def _forms(findings: Findings) -> dict[str, Any]:
    """The keys that say which forms the law may have, what that rests on, and any predictions."""
    fitted = findings.forms
    facts: dict[str, Any] = {
        "forms": {
            name: {
                "rejected": form.status == "rejected",
                "parameters": form.parameters and {key: _number(value) for key, value in form.parameters.items()},
            }
            for name, form in fitted.items()
        },
        "untested_forms": [name for name, form in fitted.items() if form.status == "not tested"],
        "without_one": {grid: change._asdict() for grid, change in findings.without_one.items()},
    }
    predictions = {
        size: {
            name: {key: _number(value) for key, value in form.predictions[size]._asdict().items()}
            | {"rejected": form.status == "rejected"}
            for name, form in fitted.items()
        }
        for size in findings.predict
    }
    return facts | ({"predictions": predictions} if predictions else {})


def _final(final: Final) -> dict[str, Any]:
    ram, flash = final.network.footprint or (None, None)
    scores = final.scores.model_dump(exclude={"format", "mistakes"})
    return scores | {"model": final.run.settings.model, "ram": ram, "flash": flash}


def describe_recommendation(report: Report, arm: Arm) -> dict[str, Any]:
    facts = {"grid": arm.grid, "depth": arm.depth, "channels": arm.channels, "acc": report.scale.sign * (arm.mean or 0)}
    return facts | {"values": arm.values, "macs": arm.macs}


def _difference(report: Report, first: Report) -> dict[str, Any]:
    arms = {}
    for (grid, depth), (gap, half) in report.differences_from(first).items():
        gap *= report.scale.sign
        arms[f"{grid}/{depth}"] = {"difference": gap, "low": _number(gap - half), "high": _number(gap + half)}
    return {"from": first.name, "paired": report.shares_images_with(first), "arms": arms}


def describe(report: Report) -> dict[str, Any]:
    findings, series, advice = report.findings, report.series, advise(report)
    tuned = series.tuned if series else None
    return {
        "name": report.name,
        **({"metric": series.settings.metric} if series and "metric" in series.settings.listed() else {}),
        "verdict": findings.verdict.word,
        "headline": sentences.headline(report),
        "answer": sentences.answer(report),
        "recommendation": findings.recommendation and describe_recommendation(report, findings.recommendation),
        **({"final": _final(series.final)} if series and series.final else {}),
        "law": _with_interval(findings.law),
        "enough_law": _with_interval(findings.enough_law),
        **_forms(findings),
        "forms_answer": forms.conclusions(report),
        "reasons": sentences.reasons(report),
        "cautions": cautions(report),
        "next": advice._asdict() if advice and advice.command else None,
        "advice": advice and advice.why,
        "alpha": ALPHA,
        "margin": findings.goal.margin,
        "exponent": findings.set_exponents and [None if math.isinf(end) else end for end in findings.set_exponents],
        "rules": {rule.rule: asdict(rule) for rule in findings.rules},
        "budget": findings.goal.model_dump(include=set(Budget.model_fields)),
        "grids": {grid: _grid(report, grid) for grid in findings.best_sets},
        "arms": {f"{arm.grid}/{arm.depth}": _arm(report, arm) for arm in report.arms},
        "variant": series.variant.values if series and series.variant else None,
        "tuned": tuned,
        "settings": series and series.settings.listed() | ({tuned: None} if tuned else {}),
        "data": series and series.manifest.data.model_dump(),
        "missing_runs": series and len(series.missing),
    }


def _arm(report: Report, arm: Arm) -> dict[str, Any]:
    sign, series = report.scale.sign, report.series
    interval = report.findings.intervals.get((arm.grid, arm.depth))
    facts: dict[str, Any] = {
        "acc": None if arm.mean is None else sign * arm.mean,
        "sd": arm.sd,
        "interval": interval and sorted(sign * end for end in interval),
        "train_acc": arm.train_mean,
        "seeds": arm.seeds,
        "diverged": arm.diverged,
        "channels": arm.channels,
        "values": arm.values,
        "K": arm.script_values,
        "macs": arm.macs,
    }
    if series and series.tuned:
        choice = series.choices[arm.grid, arm.depth]
        facts |= {series.tuned: choice.value, "at_end": choice.at_end}
    return facts


def _best_set(best: BestSet) -> dict[str, Any]:
    untested = {"untested": best.untested} if best.untested else {}
    return {"best_set": best.best_set, **untested, "top_accuracy": best.top}


def _grid(report: Report, grid: float) -> dict[str, Any]:
    findings = report.findings
    best = findings.best_sets[grid]
    facts: dict[str, Any] = {
        "peak": _with_interval(findings.peaks.get(grid)),
        "enough": _with_interval(findings.enough.get(grid)),
        **_best_set(best),
        "at_edge": best.at_edge,
        "underfit": grid in findings.underfit,
        "reach": findings.sight and findings.sight.reach_depth(grid),
    }
    if each := findings.currencies.get(grid):
        within = each.within_budget
        facts |= {
            "per_value": each.per_value,
            "per_K": each.per_script_value,
            "per_multiply": each.per_multiply,
            "currencies": each.agreement,
            "values_front": each.values_front,
            "macs_front": each.macs_front,
            "within_budget": within and _best_set(within),
        }
    return facts
