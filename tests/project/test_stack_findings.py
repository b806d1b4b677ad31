"""What the docs say of the stack's studies is what their runs show."""

import math
from functools import partial

import pytest

from depthlaw.analysis.law import log_depth
from depthlaw.analysis.peaks import TAIL
from depthlaw.report.cautions import cautions
from depthlaw.report.forms import conclusions, predicting
from depthlaw.report.scale import rough_depth
from docs.published import ONE_RATE, PARENTS, TUNED, load
from tests.helpers.prose import assert_page_says, means, size, span

assert_says = partial(assert_page_says, "docs/studies.md")


@pytest.fixture(scope="module")
def reports():
    return load()


def test_the_findings_state_the_best_depths(reports):
    (small, first), _, (large, last) = reports["tuned"].findings.peaks.items()
    fashion = (
        f"{first.depth:.0f} layers at {size(small)} to {math.floor(last.depth)} or {math.ceil(last.depth)} at "
        f"{size(large)} on Fashion-MNIST"
    )
    ends = list(reports["tuned-cifar10"].findings.peaks.items())[::2]
    least, most = (f"{peak.depth:.0f} at {size(grid)}" for grid, peak in ends)
    assert_says(f"from about {fashion}, and from about {least} to about {most} on CIFAR-10")
    assert all(reports[name].findings.verdict.word == "grows" for name in TUNED)
    assert_says("grows with n on both datasets")
    assert_page_says("README.md", "with no pooling and a fixed width, the best depth grows with n")
    assert all(reports[name].findings.goal.margin == 0.005 for name in TUNED)
    assert_says("within half a point of the best")


def test_the_findings_say_that_three_forms_fit_and_disagree_on_large_images(reports):
    report = predicting(reports["tuned-cifar10"], (224,))
    which_fit, without_one = conclusions(report)
    assert which_fit.startswith("A logarithm, a line and a power law all fit") and "constant is rejected" in which_fit
    assert without_one.startswith("Leaving out 32x32, the verdict would be unresolved")
    at_224 = [report.findings.forms[name].predictions[224].depth for name in ("logarithmic", "linear", "power")]
    assert_says(
        "a logarithm, a line and a power law each pass through all three intervals",
        "at 224x224 they give {}, {} and {} layers".format(*map(rough_depth, at_224)),
        "without the largest size the verdict would be unresolved",
    )
    for name in TUNED:
        findings = reports[name].findings
        assert {grid: each.verdict for grid, each in findings.without_one.items()} == {
            max(findings.peaks): "unresolved"
        }


def test_the_forms_agree_with_the_law_and_the_rules(reports):
    for report in reports.values():
        findings = report.findings
        assert findings.forms["constant"].status == findings.rules[0].status
        assert (findings.forms["power"].status == "rejected") == bool(findings.law and not findings.law.fits)
        if any(form.status == "rejected" for form in findings.forms.values()):
            assert findings.forms["constant"].status == "rejected"


def test_the_findings_say_how_many_values_a_layer_adds(reports):
    values = {(arm.grid, arm.depth): arm.values for arm in reports["tuned"].arms}
    small, large = (values[grid, 3] - values[grid, 2] for grid in (7, 28))
    assert_says(f"a layer adds {small:,} stored values at 7x7 and {large:,} at 28x28")


def test_the_findings_say_how_the_studies_were_trained(reports):
    tuned, controls = ([arm for name in names for arm in reports[name].arms] for names in (TUNED, PARENTS))
    (channels,), (seeds,) = {arm.channels for arm in tuned}, {arm.seeds for arm in controls}
    settings = [reports[name].series.settings for name in (*TUNED, *PARENTS)]
    ((images, epochs),) = {(each.n_train, each.epochs) for each in settings}
    assert_says(
        f"stacks of {channels} channels and {span([arm.depth for arm in tuned])} layers",
        f"and has {seeds} seeds",
        f"Every tuned run has {images:,} training images and {epochs} epochs",
        f"went from {min(arm.seeds for arm in tuned)} seeds to {max(arm.seeds for arm in tuned)} after",
        "There are three sizes, which span a factor of four",
    )
    assert all(len(grids := reports[name].grids) == 3 and grids[-1] == 4 * grids[0] for name in TUNED)


@pytest.mark.parametrize(
    ("name", "depths", "rules", "enough", "loss_at_20", "in_words"),
    [
        (
            "tuned",
            [4.6, 5.2, 9.5],
            ["rejected", "rejected", "rejected"],
            (0.28, 0.36),
            (0, 1),
            ["about a third of the best depth on Fashion-MNIST", "20 layers lose under a point of accuracy on Fashion"],
        ),
        (
            "tuned-cifar10",
            [2.7, 3.4, 4.9],
            ["rejected", "rejected", "not rejected"],
            (0.5, 0.7),
            (4.5, 6.5),
            ["half to two thirds of it on CIFAR-10", "5 to 6 points on CIFAR-10"],
        ),
    ],
)
def test_the_findings_say_what_the_tuned_studies_show(reports, name, depths, rules, enough, loss_at_20, in_words):
    findings, accuracy = reports[name].findings, means(reports[name])
    assert [round(peak.depth, 1) for peak in findings.peaks.values()] == depths
    assert not any(peak.edge for peak in findings.peaks.values()) and findings.verdict.word == "grows"
    assert findings.law.low < 0.5 < findings.law.high < min(1, findings.law.low + 0.6)
    assert [rule.status for rule in findings.rules] == rules
    for grid, peak in findings.peaks.items():
        assert enough[0] < findings.enough[grid].depth / peak.depth < enough[1]
        best = max(mean for (n, _), mean in accuracy.items() if n == grid)
        assert loss_at_20[0] < best - accuracy[grid, 20] < loss_at_20[1]
    assert_says(*in_words)

    smallest, middle, _ = findings.peaks.values()
    assert middle.low < smallest.high
    assert_says("On both datasets the intervals at the two smaller sizes overlap")

    grids = list(findings.peaks)
    first, second, last = map(findings.sight.reach_depth, grids)
    exponent = math.log(last / first, grids[-1] / grids[0])
    assert exponent > findings.law.high
    assert_says(f"Its depths of {first}, {second} and {last} have an exponent of {exponent:.2g}, which is outside")


def test_the_depths_that_are_enough_in_the_tuned_study(reports):
    enough = reports["tuned"].findings.enough.values()
    assert all(each.high < depth for each, depth in zip(enough, (2.1, 2.1, 5), strict=True))


def test_the_findings_say_how_narrowly_the_tuned_study_rejects_reach(reports):
    findings = reports["tuned"].findings
    assert [rule.grids for rule in findings.rules] == [(), (14,), (7, 28)]
    end = round(findings.peaks[14].bounds(TAIL / 3)[1] + 0.5, 1)
    assert end == 6.9
    assert_says(f"Reach is {findings.sight.reach_depth(14)} there, and the interval ends at {end} once")


def test_the_findings_say_where_each_rule_is_rejected(reports):
    (_, reach, logarithmic), (_, cifar_reach, _) = (reports[name].findings.rules for name in TUNED)
    small, large = logarithmic.grids
    assert_says(
        "| The same depth at every size | Rejected. | Rejected. |",
        f"| Rejected at {size(large)}, where it gives {log_depth(large)}, and narrowly at {size(small)}, where it "
        f"gives {log_depth(small)}. |",
        "| Not rejected. It gives {}, {} and {}. |".format(*map(log_depth, reports["tuned-cifar10"].grids)),
        f"| Rejected at {' and '.join(map(size, reach.grids))}, but only just",
        f"| Rejected at {' and '.join(map(size, cifar_reach.grids))}. |",
    )


def test_the_findings_say_what_the_detail_control_shows(reports):
    control, parent = reports["detail"], reports["tuned-cifar10"]
    gain, detail = round(means(control)[16, 5] - means(control)[8, 2]), size(control.series.settings.detail)
    assert control.findings.verdict.word == "grows" and gain == 2
    assert_says(
        f"averaged to {detail} and then enlarged",
        "The best depth still grows, and its interval overlaps the parent's at every size",
        f"the same {detail} pictures score {gain} points higher",
    )
    for own, parents in zip(control.findings.peaks.values(), parent.findings.peaks.values(), strict=True):
        assert own.low < parents.high and parents.low < own.high
    weights = {run.key: run.hashes.weights for run in parent.series.all_runs()}
    assert all((run.hashes.weights == weights[run.key]) == (run.grid == 8) for run in control.series.all_runs())


def test_the_findings_say_what_the_equal_macs_control_shows(reports):
    findings, accuracy = reports["equal-macs"].findings, means(reports["equal-macs"])
    assert findings.verdict.word == "unresolved" and findings.law.low < 0 < findings.law.high
    for grid, peak in findings.peaks.items():
        assert peak.low < 4 < peak.high and not peak.edge
        assert 0.65 < accuracy[grid, 5] - accuracy[grid, 1] < 1 < accuracy[grid, 5] - accuracy[grid, 20] < 3
    over_one, over_twenty = ([accuracy[n, 5] - accuracy[n, depth] for n in findings.peaks] for depth in (1, 20))
    assert_says(
        f"fit in {reports['equal-macs'].series.settings.macs_target / 1e6:g} million multiplies",
        f"Five layers beat one very wide layer by {span(over_one, 1)} point",
        f"20 narrow layers by {span(over_twenty)} points",
        "The exponent's interval holds zero",
    )
    assert_page_says("docs/findings.md", "at equal cost about four layers are best at every size")


def test_the_findings_say_what_the_residual_control_shows(reports):
    control, parent = reports["tuned-residual"], reports["tuned"]
    assert not control.findings.underfit and len(parent.findings.underfit) == 3 and control.findings.enough_law.low > 0
    gaps = []
    for grid, peak in control.findings.peaks.items():
        own, plain = (max(report.at(grid), key=lambda arm: arm.mean) for report in (control, parent))
        assert peak.edge == "deep" and abs(own.mean - plain.mean) < 0.002 and own.depth > plain.depth
        gaps.append(100 * abs(own.mean - plain.mean))
    assert_says(
        f"levels off or still rises at {max(arm.depth for arm in control.arms)} layers",
        f"within {math.ceil(10 * max(gaps)) / 10} points of the plain stack's, and it takes more layers",
    )
    assert_page_says("docs/findings.md", "with shortcuts there is no peak to find")


def test_the_findings_say_what_one_rate_for_every_depth_shows(reports):
    assert [reports[name].findings.verdict.word for name in ONE_RATE] == ["unresolved"] * 5
    assert not reports["law"].findings.law.fits and reports["tuned"].findings.law.fits
    pooled, premise = reports["pooled"].findings, means(reports["premise"])
    assert all(each.rising for each in pooled.best_sets.values())
    assert {3, 5} <= set(reports["premise"].findings.best_sets[14].survivors)
    assert_says(
        "Five studies use a single untuned rate, and all are unresolved",
        "| `law` | 16 channels at every grid, with 8 seeds. | No power law fits",
        f"at 7x7 it is {pooled.sight.reach_depth(7)}, and accuracy is still rising at depth "
        f"{pooled.best_sets[7].depths[-1]}",
        "Depth 3 does not clearly beat depth 5 at 14x14",
        f"their means differ by {abs(premise[14, 3] - premise[14, 5]) / 100:.4f}, and neither is ruled out",
    )


def test_the_law_studys_peaks_and_its_caution(reports):
    findings = reports["law"].findings
    assert [peak.depth for peak in findings.peaks.values()] == pytest.approx([5.4, 3.7, 7.3], rel=0.05)
    assert findings.law.high - findings.law.low < 0.8 and findings.verdict.word == "unresolved"
    assert "from 0.991 at depth 5 to 0.933 at depth 20 at 28x28" in " ".join(cautions(reports["law"]))
    assert reports["original"].findings.law is None and not reports["pooled"].findings.underfit
