bitter:
  type: web
  title: "The 4-bitter Lesson: Balancing Stability and Performance in NVFP4 RL"
  author: humans&
  url: https://humansand.ai/blog/nvfp4-rl
quads:
  type: web
  title: "QUADS: Stabilizing NVFP4 Reinforcement Learning for MoE via Quantization-error Alignment"
  url: https://arxiv.org/abs/2607.15810
companion:
  type: web
  title: "Towards Blackwell-Native 8-bit and 4-bit RL: End-to-End MXFP8 and NVFP4 RL in Miles"
  author: [humans&, Miles Team]
  url: https://github.com/lm-sys/lm-sys.github.io/blob/main/blog/2026-07-29-mxfp8-nvfp4-rl.md
proxies:
  type: web
  title: Small-scale proxies for large-scale Transformer training instabilities
  author: Wortsman and others
  url: https://arxiv.org/abs/2309.14322
replay:
  type: web
  title: Stabilizing MoE Reinforcement Learning by Aligning Training and Inference Routers
  author: Ma and others
  url: https://arxiv.org/abs/2510.11370
centering:
  type: web
  title: Score Centering Stabilizes Off-policy Reinforcement Learning
  author: [Marek, Ryabinin]
  url: https://arxiv.org/abs/2609.20807
foursight:
  type: web
  title: "FourSight: Stable FP4 RL Post-Training via Sequence Filtering and Sparse Channel Compensation"
  author: Wei and others
  url: https://arxiv.org/abs/2611.04887
triage:
  type: web
  title: "TRIAGE: Direction-Aware Mismatch Stabilization of Native NVFP4 Reinforcement Learning"
  author: Li and others
  url: https://arxiv.org/abs/2610.07043
moeresq:
  type: web
  title: Aligning Training and Rollout Policies for End-to-End FP4 RL on Mixture-of-Experts LLMs
  author: Mak and others
  url: https://arxiv.org/abs/2611.04376
trace:
  type: web
  title: "TRACE: Rollout-Guided Quantization-Aware Training for FP4 Reinforcement Learning of MoE Language Models"
  author: Wang and others
  url: https://arxiv.org/abs/2610.07767
qerl:
  type: web
  title: "QeRL: Beyond Efficiency – Quantization-enhanced Reinforcement Learning for LLMs"
  author: Huang and others
  url: https://arxiv.org/abs/2510.11696
vexact:
  type: web
  title: Diagnosing Training Inference Mismatch in LLM Reinforcement Learning
  author: Zhong and others
  url: https://arxiv.org/abs/2605.14220
