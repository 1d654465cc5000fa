"""What only a decode step needs, each as one kernel on a GPU. The plain versions here say what they compute."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nvfp4_rl.quant.kernels.backends import REFERENCE, with_twin

Pair = tuple[Tensor, Tensor]


@with_twin
def largest(scores: Tensor, k: int) -> Pair:
    """`topk` of (rows, experts), in order. Of equal scores the first wins, as in PyTorch's own on a GPU."""
    values, chosen = scores.sort(dim=-1, descending=True, stable=True)
    return values[:, :k].contiguous(), chosen[:, :k].contiguous()


@with_twin
def routed(logits: Tensor, k: int, normalised: bool) -> Pair:
    """The k largest of a softmax over (rows, experts), and which they are. If `normalised`, they add up to 1."""
    values, chosen = largest(logits.float().softmax(-1), k, backend=REFERENCE)
    return (values / values.sum(-1, keepdim=True) if normalised else values).to(logits.dtype), chosen


@with_twin
def attended(query: Tensor, new: Pair, prompts: Pair, responses: Pair, spans: Tensor, scale: float) -> Tensor:
    """Attention of one token for each row, (rows, heads, 1, width), to (rows, 1, heads, width).

    It sees its prompt, its response so far and itself, and its `new` key and value are appended to its response's.
    prompts, responses: keys and values, (sequences, key heads, room, width). A prompt's responses lie together.
    spans: int64 (rows, 4): the response, its prompt's first and end slot, and its own slot in the response.
    """
    row, first, end, own = spans.T
    for store, x in zip(responses, new, strict=True):
        store[row, :, own] = x[:, :, 0]
    source = row // (len(responses[0]) // len(prompts[0]))
    keys, values = (
        torch.cat((a[source], b[row]), 2).repeat_interleave(query.shape[1] // a.shape[1], 1).float()
        for a, b in zip(prompts, responses, strict=True)
    )
    early, late = (torch.arange(x[0].shape[2], device=query.device) for x in (prompts, responses))
    visible = torch.cat(((early >= first[:, None]) & (early < end[:, None]), late <= own[:, None]), 1)
    out = F.scaled_dot_product_attention(query.float(), keys, values, visible[:, None, None], scale=scale)
    return out.to(query.dtype).transpose(1, 2)


@with_twin
def drawn(logits: Tensor, noise: Tensor, temperature: float) -> Pair:
    """Invert the cumulative distribution at `noise`, (rows, 1). Returns tokens and their log-probabilities."""
    log_probs = (logits.float() / temperature).log_softmax(-1)
    cumulative = log_probs.exp().cumsum(-1)
    tokens = torch.searchsorted(cumulative, noise * cumulative[:, -1:], right=True)
    tokens = tokens.clamp(max=logits.shape[-1] - 1)
    return tokens, log_probs.gather(-1, tokens)
