"""The paper's claims, each judged by a fixed rule from the runs."""

from collections.abc import Container, Iterator, Mapping
from statistics import geometric_mean, mean

from benchmarks.paper_runs import DEFAULT, ENTIRE, PAPER, Run

Runs = Mapping[str, list[Run]]
"""By table."""

BETTER = 0.5
"""Points of accuracy, on average, from which one result is better than another."""

SIMILAR = 2.0
"""Points of accuracy, or percent of cost, within which two results are alike."""


def _verdict(holds: bool, figures: str) -> str:
    return f"{'holds' if holds else '**fails**'}: {figures}"


def _beside_entire(runs: list[Run], arm: str) -> list[tuple[Run, Run]]:
    entire = {run.setting: run for run in runs if run.arm == ENTIRE}
    return [(run, entire[run.setting]) for run in runs if run.arm == arm and run.setting in entire]


def _gaps(
    runs: list[Run], arm: str, ks: Container[int] | None = None, figure: str = "accuracy"
) -> list[float]:
    pairs = (pair for pair in _beside_entire(runs, arm) if ks is None or pair[0].k in ks)
    return [100 * (getattr(one, figure) - getattr(other, figure)) for one, other in pairs]


def _better(gaps: list[float]) -> str:
    if not gaps:
        return "no runs to compare"
    ahead = f"ahead in {sum(gap > 0 for gap in gaps)} of {len(gaps)}"
    return _verdict(mean(gaps) >= BETTER, f"{mean(gaps):+.1f} points, {ahead}")


def _similar(gaps: list[float]) -> str:
    return _verdict(abs(mean(gaps)) <= SIMILAR, f"{mean(gaps):+.1f} points")


def _ratios(tables: Runs, arm: str, figure: str) -> Iterator[float]:
    """For each table, the reduced database's figure over the entire one's."""
    for runs in tables.values():
        pairs = _beside_entire(runs, arm)
        yield geometric_mean(getattr(one, figure) / getattr(other, figure) for one, other in pairs)


def _faster(tables: Runs, arm: str, figure: str) -> str:
    ratios = list(_ratios(tables, arm, figure))
    shown = ", ".join(f"{ratio:.2g}" if ratio < 10 else f"{ratio:.0f}" for ratio in ratios)
    if min(ratios) < 1 <= max(ratios):
        return f"**mixed**: {shown} times the time"
    return _verdict(max(ratios) < 1, f"{shown} times the time")


def _no_costlier(tables: Runs, arm: str) -> str:
    rises = [100 * (ratio - 1) for ratio in _ratios(tables, arm, "cost")]
    return _verdict(max(rises) <= SIMILAR, ", ".join(f"{rise:+.1f}%" for rise in rises))


def _no_lower(tables: Runs, arm: str, figure: str) -> str:
    gaps = [mean(_gaps(runs, arm, None, figure)) for runs in tables.values()]
    return _verdict(min(gaps) >= -SIMILAR, ", ".join(f"{gap:+.1f}" for gap in gaps) + " points")


def _beats_click(kmodes: list[Run], click: list[Run], arm: str) -> str:
    accuracy = {run.k: run.accuracy for run in kmodes if run.arm == arm}
    rivals = (run for run in click if run.arm == ENTIRE and run.k in accuracy)
    return _better([100 * (accuracy[run.k] - run.accuracy) for run in rivals])


def verdicts(kmodes: Runs, click: Runs) -> list[tuple[str, str, str]]:
    """Each claim, and how it fares on the paper's reduction and on the default one."""

    def judged(arm: str) -> dict[str, str]:
        mushroom, chess, connect = kmodes.values()
        claims = {
            "Mushroom, k = 2 to 10: K-Modes is more accurate reduced": _better(
                _gaps(mushroom, arm, range(2, 11))
            ),
            "Mushroom, k = 11 to 25: about as accurate": _similar(
                _gaps(mushroom, arm, range(11, 26))
            ),
            "Kr-vs-Kp: slightly more accurate": _better(_gaps(chess, arm)),
            "Connect-4, k = 6 to 23: more accurate": _better(_gaps(connect, arm, range(6, 24))),
        }
        for name in list(kmodes)[:2]:
            claim = f"{name}: K-Modes reduced is more accurate than CLICK entire, at the same k"
            claims[claim] = _beats_click(kmodes[name], click[name], arm)
        for method, tables in (("K-Modes", kmodes), ("CLICK", click)):
            claims |= {
                f"{method} loses no accuracy": _no_lower(tables, arm, "accuracy"),
                f"{method} loses no quality, by cost": _no_costlier(tables, arm),
                f"{method} is faster: the clusterer alone": _faster(tables, arm, "clustering"),
                f"{method} is faster: file to labels, tree counted": _faster(
                    tables, arm, "seconds"
                ),
            }
        return claims | {
            "CLICK loses no quality, by rows covered": _no_lower(click, arm, "covered")
        }

    paper, default = judged(PAPER), judged(DEFAULT)
    return [(claim, paper[claim], default[claim]) for claim in paper]
