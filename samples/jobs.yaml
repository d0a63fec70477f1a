# worldgen batch samples/jobs.yaml --grid samples/out/grid.mp4
# Keys are the long options' names, and paths start from this file's folder.
config: ../configs/pong.yaml
defaults: {frames: 60, steps: 4}
jobs:
  - {output: out/up.mp4, seed: 1, actions: "up*30,stay"}
  - {output: out/down.mp4, seed: 1, actions: "down*30,stay"}
  - {output: out/quick.gif, seed: 1, steps: 2, commit: clean}
  - {output: "out/sweep_{seed}.npy", seeds: {from: 0, count: 6}, frames: 30}
