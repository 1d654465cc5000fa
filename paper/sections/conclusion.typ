#import "../facts.typ": *
#import "../layout.typ": *

= What to use

@advice is what these results support. They come from small models, so check them on your own. `nvfp4-rl probe` measures each recipe's gap, but only training shows its stability.

#figure(
  ruled(
    ([If], [Then], [Because]),
    columns: (1fr, 1.15fr, 1.9fr),
    inset: (x: 5pt, y: 4.5pt),
    align: left,
    ([only the experts are quantized], [start with BF16's learning rate], [no such recipe had a clearly lower limit (@margins)]),
    ([attention and the KV cache are too], [use QUADS, or a residual on both sides], [at seven times the best rate these fell in no seed, and the sampler alone in #fallen("head-to-head", "sampler-alone"). The full recipe, FourSight, and centering without importance weights helped too (@cures)#given(("quads", "residual").all(name => arm("head-to-head", name).collapsed == 0))]),
    ([responses are long, or outliers large], [use the full recipe or QUADS], [the sampler alone trained a worse model, and both did better (@shallow)]),
    ([the engines use different kernels], [for a narrow gap, add a residual, or keep the activations in 8 or 16 bits], [symmetric W4A4 amplifies drift, and these had narrower gaps on both pretrained models (@recipes)]),
    ([the engines compute the same bits], [quantize both alike, with a scale for each token], [the gap is then zero, though that was not shown to train a better model]),
    ([the sampler can be stale], [keep truncated importance weights on], [without them even BF16 collapsed (@shallow)]),
    ([you can spare some speed], [keep shared experts and the last layers in BF16], [that narrowed the gap and the cost of serving, though it was not shown to train better weights]),
    ([memory is short], [use the dequantized backward pass], [linear layers store #effect("9a", "supported") fewer bytes, or #num(benchmark("memory-gpu", "Peak", "fewer bytes"))% at the peak, and we saw neither benefit nor harm to training]),
  ),
  placement: top,
  caption: [Advice, and its evidence.],
) <advice>

= Limits

- *Scale.* The testbeds are about 20,000 times smaller than a 30B model, and their responses are 30 to 500 times shorter than the 8,192 tokens of @bitter. The probes' responses are as short. Our own runs show that length matters.
  The testbeds have one kind of task, and its held-out pairs also occur inside training responses, so pass\@1 is no test of generalisation.
- *Injection.* The shallow testbed's outliers round many weights of their channels to zero, which a real model's do not, and it does not replay routes. Injected drift stands in for a real pair of engines.
- *Seeds.* They share one starting model and one set of held-out prompts, so the intervals say nothing about another model. An inconclusive verdict is no evidence of absence.
- *Stability.* With Adam and current weights, we saw the deep testbed collapse only at six times the best learning rate or more, which harms BF16 too. We tried no long 4-bit run between those rates. The sources' runs collapse at their usual rates, perhaps for another cause.
  A limit holds for 150 steps of one model, and falls as runs grow longer. No cure was tuned.
- *Emulation.* Nothing ran on Blackwell, so we do not test the sources' claims about speed there. Nor do we track the KL to a reference model.
- *Our reading.* We read half of @bitter in an abridged translation. Our residual may not be that of @quads.
