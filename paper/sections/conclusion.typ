#import "../facts.typ": *
#import "../layout.typ": *

= What to use

@advice is what these results support. They come from small models, so measure the gap on your own before you choose: `nvfp4-rl probe` takes a model and
the log-probabilities of the engine that will serve it.

#figure(
  ruled(
    ([If], [Then], [Because]),
    columns: (1fr, 1.15fr, 1.5fr),
    align: left,
    ([only the experts are quantized], [start with BF16's learning rate], [no such recipe had a clearly lower limit (@margins)]),
    ([attention and the KV cache are too], [add a residual or score centering, and never train with no correction], [the sampler alone collapsed where those held (@collapse), and no correction had the lowest limit]),
    ([responses are long, or outliers large], [do not quantize the sampler alone], [it trained a worse model, and both recipes did better (@shallow)]),
    ([the engines use different kernels], [for a narrow gap, add a residual, or keep the activations in 8 or 16 bits], [symmetric W4A4 amplifies drift, and these had narrower gaps on both pretrained models (@recipes)]),
    ([the engines compute the same bits], [quantize both alike, with a scale for each token], [the gap is then zero]),
    ([the sampler's weights can be stale], [keep truncated importance weights on], [without them even BF16 collapsed, and so did score centering]),
    ([you can spare some speed], [keep shared experts and the last layers in BF16], [that narrowed the gap and the cost of serving, though it was not shown to train better weights]),
    ([memory is short], [use the dequantized backward pass], [it stores #effect("9a", "supported") fewer bytes, and we saw neither benefit nor harm to training]),
  ),
  caption: [Advice, and its evidence.],
) <advice>

= Related work

Other cures act on the loss. Score centering subtracts the mean score under the sampler, which mismatch makes nonzero @centering. FourSight drops responses with
many improbable tokens @foursight, and TRIAGE weighs down tokens whose update would widen the gap @triage. Others act on the forward pass. MoeResQ gives both
sides a residual @moeresq, TRACE makes the trainer round as the sampler did @trace, and QeRL trains adapters over frozen 4-bit weights @qerl. VeXact removes the gap with shared kernels, as our exact mode does @vexact.
Their evidence comes from models of 0.6 to 35 billion parameters. We trained each in our own reading of it, but MoeResQ only as a residual on both sides, without its 4-bit backward pass.

= Limits

- *Scale.* The testbeds are about 20,000 times smaller than a 30B model, and their responses are 30 to 500 times shorter than the 8,192 tokens of @bitter. So are the probes'. Our own runs show that length matters.
  The testbeds have one kind of task, and its held-out pairs also occur inside training responses, so pass\@1 is no test of generalisation.
- *Injection.* The shallow testbed's outliers round many weights of their channels to zero, which a real model's do not, and it does not replay routes. Injected drift stands in for a real pair of engines.
- *Seeds.* They share one starting model and one set of held-out prompts, so the intervals say nothing about another model. An inconclusive verdict is no evidence of absence.
- *Stability.* Our collapses come at about seven times the best learning rate, where BF16 loses accuracy too. The sources' come at their usual rates, after 150 steps or many more, and may have another cause.
  A limit holds for 150 steps, and falls as runs grow longer. Every cure has its source's settings, scaled to the model where needed, and untuned.
- *Emulation.* Nothing ran on Blackwell, so we do not test the sources' claims about speed there. Nor do we track the KL to a reference model.
- *Our reading.* We read half of @bitter in an abridged translation, and only summaries of @quads. Our residual may not be theirs.
