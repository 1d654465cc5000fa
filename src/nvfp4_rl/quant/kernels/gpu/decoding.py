"""Triton twins of `quant/kernels/decoding.py`. A row's result does not depend on its batch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nvfp4_rl.quant.kernels.gpu import tiles
from nvfp4_rl.quant.kernels.gpu.elements import magnitude_bits
from nvfp4_rl.quant.kernels.gpu.launch import await_inputs, dense, launch
from nvfp4_rl.quant.kernels.gpu.scoring import LOGITS, tempered

Pair = tuple[Tensor, Tensor]

_TAKEN = tl.constexpr(1 - 2**31)


def largest(scores: Tensor, k: int) -> Pair:
    return _top(scores, k, False, False)


def routed(logits: Tensor, k: int, normalised: bool) -> Pair:
    return _top(logits, k, True, bool(normalised))


def _top(scores: Tensor, k: int, softmax: bool, normalised: bool) -> Pair:
    out = scores.new_empty(len(scores), k), scores.new_empty(len(scores), k, dtype=torch.long)
    launch(
        _largest, len(scores), (*dense(scores), *out), (), (scores.shape[1], k, softmax, normalised), warps=1
    )
    return out


def attended(query: Tensor, new: Pair, prompts: Pair, responses: Pair, spans: Tensor, scale: float) -> Tensor:
    (rows, heads, _, key_width), (_, key_heads, _, value_width) = query.shape, new[1].shape
    out = query.new_empty(rows, 1, heads, value_width)
    sizes = (heads // key_heads, key_width, value_width)
    padded = [max(triton.next_power_of_2(size), 16) for size in sizes]
    tile = tiles.attention_tile(max(padded[1:]))
    launch(
        _attend,
        rows * key_heads,
        (*dense(query, *new, spans), *prompts, *responses, out),
        (len(responses[0]) // len(prompts[0]), prompts[0].shape[2], responses[0].shape[2]),
        (key_heads, *sizes, *padded, tile.columns, scale),
        tile.warps,
        tile.stages,
    )
    return out


def drawn(logits: Tensor, noise: Tensor, temperature: float) -> Pair:
    out = torch.empty_like(noise, dtype=torch.long), torch.empty_like(noise)
    constants = (logits.shape[1], LOGITS, float(temperature))
    launch(_draw, len(logits), (*dense(logits, noise), *out), (), constants, warps=8)
    return out


@triton.jit
def _largest(
    scores: tl.tensor,
    values: tl.tensor,
    chosen: tl.tensor,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    SOFTMAX: tl.constexpr,
    NORMALISED: tl.constexpr,
) -> None:
    """Scores become integers that sort as they do, so that NaN too chooses K different experts."""
    await_inputs()
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(WIDTH))
    x = tl.load(scores + row * WIDTH + column, column < WIDTH, other=-float("inf")).to(tl.float32)
    if SOFTMAX:
        x = tl.exp(x - tl.max(x))
        x /= tl.sum(x)
    size = magnitude_bits(x)
    keys = tl.where(column < WIDTH, tl.where(x < 0, -size, size), _TAKEN)
    rank = tl.full(column.shape, K, tl.int32)
    for place in tl.static_range(K):
        best = column == tl.min(tl.where(keys == tl.max(keys), column, WIDTH))
        keys, rank = tl.where(best, _TAKEN, keys), tl.where(best, place, rank)
    if NORMALISED:
        x /= tl.sum(tl.where(rank < K, x, 0.0))
    tl.store(values + row * K + rank, x.to(values.dtype.element_ty), rank < K)
    tl.store(chosen + row * K + rank, column, rank < K)


@triton.jit
def _load_rows(
    base: tl.tensor, row: tl.tensor, exists: tl.tensor, WIDTH: tl.constexpr, PART: tl.constexpr
) -> tl.tensor:
    column = tl.arange(0, PART)[None, :]
    return tl.load(base + row[:, None] * WIDTH + column, exists[:, None] & (column < WIDTH), other=0.0)


@triton.jit
def _append(
    new: tl.tensor, store: tl.tensor, slot: tl.tensor, WIDTH: tl.constexpr, PART: tl.constexpr
) -> tl.tensor:
    column = tl.arange(0, PART)
    x = tl.load(new + tl.program_id(0).to(tl.int64) * WIDTH + column, column < WIDTH, other=0.0)
    tl.store(store + slot * WIDTH + column, x, column < WIDTH)
    return x.to(tl.float32)[None, :]


@triton.jit
def _sweep(
    q: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    sums: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    KEYS: tl.constexpr,
    SCALE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Take `count` more keys into a running softmax."""
    keys, values = keys + first * KEY_WIDTH, values + first * VALUE_WIDTH
    for start in range(0, count.to(tl.int32), KEYS):
        slot = start + tl.arange(0, KEYS)
        real = slot < count
        scores = tl.dot(q, _load_rows(keys, slot, real, KEY_WIDTH, q.shape[1]).T) * SCALE
        scores = tl.where(real[None, :], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        decay, weights = tl.exp(peak - higher), tl.exp(scores - higher[:, None])
        total, peak = total * decay + tl.sum(weights, axis=1), higher
        v = _load_rows(values, slot, real, VALUE_WIDTH, sums.shape[1])
        sums = tl.dot(weights.to(v.dtype), v, sums * decay[:, None])
    return peak, total, sums


@triton.jit(do_not_specialize=["samples", "prompt_room", "response_room"])
def _attend(
    query: tl.tensor,
    new_key: tl.tensor,
    new_value: tl.tensor,
    spans: tl.tensor,
    prompt_keys: tl.tensor,
    prompt_values: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    out: tl.tensor,
    samples: int,
    prompt_room: int,
    response_room: int,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    GROUP_PART: tl.constexpr,
    KEY_PART: tl.constexpr,
    VALUE_PART: tl.constexpr,
    KEYS: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """One key head of one row, with all the query heads that share it. So each key is read once."""
    await_inputs()
    span, head = spans + tl.program_id(0) // KEY_HEADS * 4, tl.program_id(0) % KEY_HEADS
    row, first, end, own = tl.load(span), tl.load(span + 1), tl.load(span + 2), tl.load(span + 3)
    prompt = (row // samples * KEY_HEADS + head) * prompt_room + first
    response = (row * KEY_HEADS + head) * response_room
    member = tl.arange(0, GROUP_PART)
    heads = tl.program_id(0).to(tl.int64) * GROUP + member
    q = _load_rows(query, heads, member < GROUP, KEY_WIDTH, KEY_PART)

    peak = tl.sum(q.to(tl.float32) * _append(new_key, keys, response + own, KEY_WIDTH, KEY_PART), 1) * SCALE
    total = tl.full((GROUP_PART,), 1.0, tl.float32)
    sums = total[:, None] * _append(new_value, values, response + own, VALUE_WIDTH, VALUE_PART)
    peak, total, sums = _sweep(
        q,
        peak,
        total,
        sums,
        prompt_keys,
        prompt_values,
        prompt,
        end - first,
        KEY_WIDTH,
        VALUE_WIDTH,
        KEYS,
        SCALE,
    )
    peak, total, sums = _sweep(
        q, peak, total, sums, keys, values, response, own, KEY_WIDTH, VALUE_WIDTH, KEYS, SCALE
    )
    column = tl.arange(0, VALUE_PART)[None, :]
    result = (sums / total[:, None]).to(out.dtype.element_ty)
    exists = (member < GROUP)[:, None] & (column < VALUE_WIDTH)
    tl.store(out + heads[:, None] * VALUE_WIDTH + column, result, exists)


@triton.jit
def _crossing(masses: tl.tensor, target: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Where the running sum first passes the target, and what is left of the target there.

    It is never a place without mass: if rounding keeps the sum below the target, it is the last place that has any.
    """
    place = tl.arange(0, masses.shape[0])
    passed = (tl.cumsum(masses, axis=0) > target) & (masses > 0)
    found = tl.min(tl.where(passed, place, tl.max(tl.where(masses > 0, place, 0))))
    return found, target - tl.sum(tl.where(place < found, masses, 0.0))


@triton.jit
def _draw(
    logits: tl.tensor,
    noise: tl.tensor,
    tokens: tl.tensor,
    log_probs: tl.tensor,
    WIDTH: tl.constexpr,
    PART: tl.constexpr,
    TEMPERATURE: tl.constexpr,
) -> None:
    """One pass finds the mass of each part of a row. Only the part in which the draw falls is read again."""
    await_inputs()
    PARTS: tl.constexpr = (WIDTH + PART - 1) // PART
    row, column = logits + tl.program_id(0).to(tl.int64) * WIDTH, tl.arange(0, PART)
    parts = tl.arange(0, triton.next_power_of_2(PARTS + 1))
    peaks, masses = tl.full(parts.shape, -1e38, tl.float32), tl.zeros(parts.shape, tl.float32)
    for part in range(PARTS):
        x = tempered(row, part * PART + column, WIDTH, TEMPERATURE)
        highest = tl.maximum(tl.max(x), -1e38)
        peaks = tl.where(parts == part, highest, peaks)
        masses = tl.where(parts == part, tl.sum(tl.exp(x - highest)), masses)
    peak = tl.max(peaks)
    masses *= tl.exp(peaks - peak)
    total = tl.sum(masses)
    chosen, rest = _crossing(masses, tl.load(noise + tl.program_id(0)) * total)
    shifted = tempered(row, chosen * PART + column, WIDTH, TEMPERATURE) - peak
    place, _ = _crossing(tl.exp(shifted), rest)
    tl.store(tokens + tl.program_id(0), chosen * PART + place)
    tl.store(log_probs + tl.program_id(0), tl.sum(tl.where(column == place, shifted, 0.0)) - tl.log(total))
