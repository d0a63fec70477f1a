# As a finished run left it. The tests put a model in ../model.
config: ../model/config.yaml
jobs:
  - {output: a.npy, frames: 1, seed: 3, cfg: 1.5, actions: "1*2,3"}
