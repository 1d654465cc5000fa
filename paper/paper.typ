#import "facts.typ": *
#import "layout.typ": *

#show: article.with([What helps 4-bit reinforcement learning? \ Published NVFP4 recipes, checked at small scale], include "sections/abstract.typ")

= The question

Reinforcement learning (RL) on a large language model spends much of its time sampling, and Blackwell GPUs sample fastest in the
4-bit format NVFP4. Done naively, such training is reported to collapse. The published cures contradict each other. One
quantizes the trainer exactly as it quantizes the sampler, and adds three fixes @bitter. Another, QUADS, reports that quantizing both alike makes things
worse @quads. Each rests on a few runs of a model with 25 to 30 billion parameters, which few can repeat.

We implement both, and the cures of @related, on ordinary hardware, and ask three things. Which of the fixes matter (@ablations)? What makes training
collapse, and which cure holds (@failure)? How do the recipes compare on pretrained models (@gap)? Our models are far smaller than theirs. So we can test the
mechanisms that the sources name, and not whether a large run collapses.

#include "sections/recipes.typ"
#include "sections/related.typ"
#include "sections/method.typ"
#include "sections/ablations.typ"
#include "sections/failure.typ"
#include "sections/gap.typ"
#include "sections/conclusion.typ"

#show bibliography: set par(spacing: 0.8em, leading: 0.5em)
#text(size: 8pt, bibliography("sources.yaml", title: [Sources]))

#pagebreak()
#counter(heading).update(0)
#set heading(numbering: "A", supplement: [Appendix])
#include "sections/appendix.typ"
