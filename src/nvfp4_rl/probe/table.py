"""A probe in the terminal."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console, RenderableType

from nvfp4_rl.probe.result import Gradients, Interval, Mismatch, ProbeResult, Sensitivity
from nvfp4_rl.probe.statistics import StudiedRange, interval_of, paired
from nvfp4_rl.report.console import plain_table, plain_text
from nvfp4_rl.report.text import UNKNOWN, counted, effect_text, number_text
from nvfp4_rl.runs.progress import duration

_WIDTH = 120
_SHOWN_LAYERS = 8


def print_probe(result: ProbeResult, studied: StudiedRange | None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    for part in _parts(result, studied):
        console.print(part)


def setting_text(result: ProbeResult) -> str:
    return (
        f"{result.model}, {result.data}: {len(result.entropy)} prompts, with responses of "
        f"{statistics.mean(result.response_tokens):.0f} tokens on average, on {result.cost.device}."
    )


def range_text(studied: StudiedRange | None) -> str:
    if studied is None:
        return "No published training runs are installed, so there is no tested range to compare with."
    return (
        f"Of our {studied.runs} published training runs ({', '.join(studied.scales)}), {studied.fallen} collapsed "
        f"or diverged. The others had mean gaps from {number_text(studied.lowest)} to "
        f"{number_text(studied.highest)}, with responses of up to {studied.longest:.0f} tokens on average."
    )


def last_layers_text(found: Sensitivity) -> str:
    """Whether the last 15% is the best use of its bytes."""
    noun = "layer" if len(found.last.layers) == 1 else "layers"
    last, best = (f"{noun} {', '.join(map(str, each.layers))}" for each in (found.last, found.best))
    gain = effect_text(paired(found.last.gap, found.none.gap)[0])
    opening = f"The last 15% in BF16 ({last}) change the error by {gain}."
    if found.best.layers == found.last.layers:
        return (
            f"{opening} They are also the most sensitive, so this ranking finds no better use for the bytes."
        )
    effect = paired(found.best.gap, found.last.gap)[0]
    neutral = float(effect.is_ratio)
    verdict = (
        "the last 15% is not the best use of those bytes"
        if effect.high < neutral
        else "the last 15% is the better use of those bytes"
        if effect.low > neutral
        else "these prompts cannot tell the two apart"
    )
    return (
        f"{opening} With the most sensitive in their place ({best}), the error is {effect_text(effect)} of "
        f"that, on {len(found.best.gap)} prompts that ranked no layer: {verdict}."
    )


def named_terms(result: ProbeResult) -> list[tuple[str, str, Sequence[float]]]:
    """Each term that was measured: its name, how, and its gaps."""
    terms = result.terms
    rows = [
        ("weights", "only they are quantized, against BF16", terms.weights),
        ("activations", "only they are quantized, against BF16", terms.activations),
        ("both", "the sampler, against BF16", terms.both),
        (
            "activations, given weights",
            "the sampler, against the weights alone",
            terms.activations_given_weights,
        ),
        ("engine, injected", f"BF16 with drift {result.drift:g}, against BF16", terms.drift),
        ("engine, measured", "BF16 token by token, against one pass", terms.decoding),
    ]
    return [(name, how, gaps) for name, how, gaps in rows if gaps]


def _parts(result: ProbeResult, studied: StudiedRange | None) -> Iterator[RenderableType]:
    outliers, kind = result.outliers, "MLP" if result.part == "mlp" else "expert"
    yield plain_text(setting_text(result), "bold")
    yield plain_text(
        f"Entropy: {_mean(result.entropy)} nats a token. The largest channel of an {kind}'s input is "
        f"{statistics.median(outliers.gate_up):.1f} times the median one before the gate and up projections, "
        f"and {statistics.median(outliers.down):.1f} times before the down projection, in the median layer."
    )
    yield from map(plain_text, result.notes)
    yield from _heading("The gap between trainer and sampler, with 95% intervals over prompts")
    rows = [
        (
            each.name,
            "0 (one pass)" if each.symmetric else _mean(each.aligned.gap),
            _mean(each.drifted.gap),
            _place(each.drifted, studied),
            number_text(statistics.mean(each.error)),
            f"{each.bytes / 1e6:,.1f}",
        )
        for each in result.recipes
    ]
    yield _rows(rows, "Recipe", "No drift", f"Drift {result.drift:g}", "Tested range", "Error", "MB")
    yield plain_text(
        "Drift is injected: that share of the trainer's attention outputs moves by one BF16 ulp. Without it, "
        "one pass serves both sides of a symmetric recipe. Error and MB are the sampler's gap against BF16, and "
        f"its weights. {range_text(studied)} A gap inside that range does not show that your run will be stable.",
        "dim",
    )
    yield from _details(f"With drift {result.drift:g}", result, {r.name: r.drifted for r in result.recipes})
    if recorded := {r.name: r.against_rollouts for r in result.recipes if r.against_rollouts}:
        yield from _heading("Each recipe's trainer against your engine's log-probabilities")
        rows_of_gaps = [(name, _mean(each.gap), _place(each, studied)) for name, each in recorded.items()]
        yield _rows(rows_of_gaps, "Recipe", "Gap", "Tested range")
        yield from _details("Against your engine", result, recorded)
    yield from _terms(result)
    if result.sensitivity:
        yield from _layers(result.sensitivity)
    if result.gradients:
        yield from _gradients(result.gradients, kind)
    cost = result.cost
    yield ""
    yield plain_text(
        f"Measured in {duration(cost.seconds)} ({duration(cost.cpu_seconds)} of CPU time on "
        f"{counted(cost.threads, 'thread')}) and {cost.peak_bytes / 2**30:.1f} GiB.",
        "dim",
    )


def _details(title: str, result: ProbeResult, by_recipe: dict[str, Mismatch]) -> Iterator[RenderableType]:
    first, *_, last = 2 * next(iter(by_recipe.values())).by_position
    spans = [f"Gap at {s.first}" + f"-{s.last}" * (s.last > s.first) for s in (first, last)]
    rows = [
        (
            name,
            *map(
                number_text, (each.p99, each.largest, each.by_position[0].gap[0], each.by_position[-1].gap[0])
            ),
            number_text(statistics.mean(each.kl)),
            *map(_percent, (each.truncated, each.flipped_tokens, each.flipped_routes)),
        )
        for name, each in by_recipe.items()
    ]
    yield from _heading(f"{title}: the tail, growth with position, and routing")
    yield _rows(
        rows, "Recipe", "p99", "Largest", *spans, "KL", "Truncated", "Tokens flipped", "Routes flipped"
    )
    yield plain_text(
        f"An importance weight is truncated above {result.threshold:g}. A token is flipped if any layer sends it "
        "to other experts, and a route is one token in one layer.",
        "dim",
    )


def _terms(result: ProbeResult) -> Iterator[RenderableType]:
    recipe = result.terms.recipe
    yield from _heading(f"Where the gap of {recipe}'s sampler comes from; the terms need not add up")
    table = plain_table("Term", "Measured as", "Gap")
    for term, how, gaps in named_terms(result):
        table.add_row(term, how, _mean(gaps))
    yield table


def _layers(found: Sensitivity) -> Iterator[RenderableType]:
    ranked = sorted(found.layers, key=lambda each: -each.kl[0])[:_SHOWN_LAYERS]
    yield from _heading(
        f"The most sensitive layers: {found.recipe} in one alone, against BF16, on {counted(found.prompts, 'prompt')}"
    )
    yield _rows([(str(x.layer), _interval(x.kl), _interval(x.gap)) for x in ranked], "Layer", "KL", "Gap")
    yield plain_text(last_layers_text(found))


def _gradients(found: Gradients, kind: str) -> Iterator[RenderableType]:
    yield from _heading(
        f"The {kind}s' gradient, on {len(found.bf16_noise)} batches of {counted(found.batch_prompts, 'prompt')}"
    )
    rows = [
        (each.recipe, name, _mean(one.cosine, "{:.4f}".format), _mean(one.squared_bias), _mean(one.variance))
        for side, name in (("against_bf16", "BF16"), ("against_forward", "own forward"))
        for each in found.recipes
        if (one := getattr(each, side))
    ]
    yield _rows(rows, "Recipe", "Against", "Cosine", "Squared bias", "Variance")
    yield plain_text(
        "Bias is the part of the error that all batches share, and variance is the rest, both over the squared "
        f"norm of a batch's gradient. BF16's own variance between batches is {_mean(found.bf16_noise)}. "
        "Own forward is the recipe with the dequantized backward pass, so those rows leave the forward error out.",
        "dim",
    )


def _heading(words: str) -> list[RenderableType]:
    return ["", plain_text(words, "bold")]


def _rows(rows: Sequence[Sequence[str]], *headers: str) -> RenderableType:
    table = plain_table(*headers, numbers=True)
    for column in table.columns:
        column.no_wrap = False
    for row in rows:
        table.add_row(*map(plain_text, row))
    return table


def _place(found: Mismatch, studied: StudiedRange | None) -> str:
    if studied is None:
        return UNKNOWN
    gap = statistics.mean(found.gap)
    return "above" if gap > studied.highest else "below" if gap < studied.lowest else "inside"


def _mean(values: Sequence[float], text: Callable[[float], str] = number_text) -> str:
    return _interval(interval_of(values), text)


def _interval(interval: Interval, text: Callable[[float], str] = number_text) -> str:
    mean, low, high = interval
    ends = "" if low is None or high is None else f" [{text(low)}, {text(high)}]"
    return text(mean) + ends


def _percent(interval: Interval | None) -> str:
    return UNKNOWN if interval is None else f"{interval[0]:.2%}"
