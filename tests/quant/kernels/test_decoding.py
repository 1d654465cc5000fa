"""The kernels of a decode step, beside their plain twins."""

import pytest
import torch
import torch.nn.functional as F

from nvfp4_rl.quant.kernels import decoding


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).bfloat16()


def both(operation, backend, device, *arguments):
    moved = [x.to(device) if torch.is_tensor(x) else x for x in arguments]
    return operation(*moved, backend=backend), operation(*moved, backend="reference")


@pytest.mark.parametrize("experts", [24, 128])
def test_the_largest_scores_are_those_of_pytorchs_topk(backend, device, experts):
    scores = (4 * normal(9, experts)).round() + 0  # with ties, and no negative zero
    scores[0, 3:], scores[1] = -torch.inf, torch.nan
    (values, chosen), expected = both(decoding.largest, backend, device, scores, 4)
    assert chosen.equal(expected[1]) and values[2:].equal(expected[0][2:])
    if device.type == "cuda":  # a trainer's breaks ties alike
        assert chosen[2:].sort().values.equal(scores.cuda().topk(4).indices[2:].sort().values)


@pytest.mark.parametrize(("experts", "k", "normalised"), [(6, 2, True), (128, 8, True), (60, 4, False)])
def test_routing_is_a_softmax_and_its_topk(backend, device, experts, k, normalised):
    logits = torch.randn(9, experts, generator=torch.Generator().manual_seed(0)).to(device)
    expected, experts = logits.softmax(-1).topk(k)
    values, chosen = decoding.routed(logits, k, normalised, backend=backend)
    assert chosen.equal(experts)
    torch.testing.assert_close(values, expected / (expected.sum(-1, keepdim=True) if normalised else 1))
    rounded, plain = (
        decoding.routed(logits.bfloat16(), k, normalised, backend=x) for x in (backend, "reference")
    )
    torch.testing.assert_close(rounded, plain)


@pytest.mark.parametrize(("heads", "key_width", "value_width"), [(2, 64, 64), (6, 24, 16), (16, 128, 128)])
def test_a_token_sees_its_prompt_its_response_and_itself(backend, device, heads, key_width, value_width):
    def pair(rows, slots, seed):
        return [
            normal(rows, 2, slots, w, seed=seed + i).to(device)
            for i, w in enumerate((key_width, value_width))
        ]

    new, prompts, responses = pair(3, 1, 1), pair(2, 80, 3), pair(6, 140, 5)
    query, spans = normal(3, heads, 1, key_width).to(device), [[4, 3, 77, 131], [0, 0, 77, 0], [2, 77, 77, 0]]
    stores = [x.clone() for x in responses]
    found = decoding.attended(
        query, new, prompts, stores, torch.tensor(spans).to(device), 0.2, backend=backend
    )
    for at, (row, first, end, own) in enumerate(spans):
        for store, x in zip(responses, new, strict=True):
            store[row, :, own] = x[at, :, 0]
        keys, values = (
            torch.cat((a[row // 3, :, first:end], b[row, :, : own + 1]), 1).double()
            for a, b in zip(prompts, responses, strict=True)
        )
        expected = F.scaled_dot_product_attention(
            query[at].double(), keys, values, scale=0.2, enable_gqa=True
        )
        torch.testing.assert_close(found[at, 0].double(), expected[:, 0], atol=0.01, rtol=0.01)
    assert all(map(torch.equal, stores, responses))


@pytest.mark.parametrize("vocabulary", [50, 9001])
def test_a_draw_inverts_the_cumulative_distribution(backend, device, vocabulary):
    logits, noise = 3 * normal(24, vocabulary), torch.linspace(0, 1 - 2**-24, 24)[:, None]
    logits[:, :3] = logits[:, -20:] = logits[:, 4000:8500] = -torch.inf
    (tokens, log_probs), _ = both(decoding.drawn, backend, device, logits, noise, 0.7)
    expected = (logits.double() / 0.7).log_softmax(-1)
    chosen, above = (x.gather(1, tokens.cpu()) for x in (expected, expected.exp().cumsum(-1)))
    torch.testing.assert_close(log_probs.cpu(), chosen.float())
    assert (
        chosen.isfinite().all()
        and (above - chosen.exp() - 1e-5 < noise).all()
        and (noise < above + 1e-5).all()
    )


def test_a_diverged_model_still_draws_a_token_of_its_vocabulary(backend, device):
    logits = torch.full((2, 50), torch.nan).bfloat16()
    (tokens, log_probs), _ = both(decoding.drawn, backend, device, logits, torch.full((2, 1), 0.5), 1.0)
    assert ((tokens >= 0) & (tokens < 50)).all() and log_probs.isnan().all()
