"""What a fit rests on and how far it is off, in words. The command and the page say the same."""

from statistics import fmean

from nvfp4_rl.simulator.fitted import TOLERANCE, Dynamics, Fit, Law, State
from nvfp4_rl.simulator.knobs import CORRECTION_LABELS, Correction

STATE_TEXTS: dict[State, str] = {
    "stable": "below the threshold",
    "unstable": "past the threshold",
    "unknown": "beyond every measured run",
}


def origin_text(fit: Fit) -> str:
    if fit.borrowed:
        return (
            f"Stability is fitted to the published runs ({fit.dynamics.setting}). "
            "Run the staleness experiment to fit it to your own."
        )
    return f"Stability is fitted to measured runs ({fit.dynamics.setting})."


def threshold_name(law: Law) -> str:
    return "lower bound of the threshold" if law.is_bound else "threshold"


def threshold_text(dynamics: Dynamics, correction: Correction) -> str:
    law, how = dynamics.laws[correction], CORRECTION_LABELS[correction].capitalize()
    if law.is_bound:
        text = (
            f"{how}, the fitted loss of reward stays within {TOLERANCE} up to the largest mismatch of the fitted "
            f"arms, {law.largest:.3g}. That is a lower bound of the threshold, and not the threshold."
        )
    else:
        text = f"{how}, the fitted loss of reward passes {TOLERANCE} at a mismatch of {law.threshold:.3g}."
    checks = [check for check in dynamics.checks if check.correction == correction]
    runs = sum(check.runs for check in checks)
    if collapsed := sum(check.collapsed for check in checks):
        text += f" {collapsed} of {runs} runs collapsed: they diverged, or lost half of their best held-out score."
        if law.collapse:
            text += (
                f" The fitted chance of that rises from 0 at {law.collapse.onset:.3g} to 1 at "
                f"{law.collapse.certain:.3g}; that it rises evenly is assumed."
            )
        return text
    reached = max((check.mismatch for check in checks), default=law.largest)
    return (
        f"{text} None of {runs} runs collapsed, so a collapse is only known to need more than {reached:.3g}."
    )


def error_text(dynamics: Dynamics) -> str:
    held = [check for check in dynamics.checks if check.held_out and check.mismatch > 0]
    if not held:
        return "The fit is untested: no arm of these results is both quantized and stale."
    misses = [abs(check.predicted_loss - check.loss) for check in held]
    arms = "1 held-out arm" if len(held) == 1 else f"{len(held)} held-out arms"
    sentences = [
        f"On {arms}, the loss of reward is off by {fmean(misses):.3f} on average and {max(misses):.3f} at worst."
    ]
    if any(check.loss > TOLERANCE for check in held):
        right = sum((check.predicted_loss > TOLERANCE) == (check.loss > TOLERANCE) for check in held)
        sentences.append(f"The fit tells stable from unstable in {right} of them.")
    else:
        sentences.append(f"None of them lost more than {TOLERANCE}, so they do not test the threshold.")
    if shares := [abs(each.predicted_mismatch / each.mismatch - 1) for each in held if not each.collapsed]:
        sentences.append(
            f"In the {len(shares)} where no run collapsed, the mismatch is off by {fmean(shares):.0%} on average "
            f"and {max(shares):.0%} at worst."
        )
    return " ".join([*sentences, "Throughput has been tested against no cluster."])


def collapse_text(dynamics: Dynamics) -> str:
    """The fit beside the held-out arms in which most runs collapsed; nothing if there are none."""
    fallen = [check for check in dynamics.checks if check.held_out and 2 * check.collapsed > check.runs]
    if not fallen:
        return ""
    measured, fitted = fmean(check.loss for check in fallen), fmean(check.predicted_loss for check in fallen)
    return f"Held-out arms that collapsed lost {measured:.2f} of reward, where the fit says {fitted:.2f}."
