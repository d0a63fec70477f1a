# The models that worldgen lists, and the published files that they need. The build puts this file
# into the program. After an edit, paste `worldgen --print models` into docs/published.md.

# Sizes are in GB, and left out where unknown. Without a revision, the main branch is taken.
repositories:
  Overworld/Waypoint-1.5-1B:
    revision: 391f92827075edcf4a8b3c8a2ddae010698f8636
    files:
      - {path: model.safetensors, gb: 3.72}
      - {path: config.yaml, gb: 0}
      - {path: vae/diffusion_pytorch_model.safetensors, gb: 0.023}
  Overworld/Waypoint-1.5-1B-360P:
    revision: 35acd20e649fe79c1c1002df456696408547202d
    files:
      - {path: model.safetensors, gb: 3.72}
      - {path: config.yaml, gb: 0}
  Overworld-Models/taehv1_5:
    revision: a0253886b13b9c4c3bd224bd479be03f5988a3df
    files:
      - {path: taehv1_5.pth, gb: 0.023}
  Wan-AI/Wan2.1-T2V-1.3B:
    files:
      - {path: models_t5_umt5-xxl-enc-bf16.pth, gb: 11.362}
      - {path: google/umt5-xxl/tokenizer.json, gb: 0.017}
      - {path: Wan2.1_VAE.pth, gb: 0.508}
  gdhe17/Self-Forcing:
    files:
      - {path: checkpoints/self_forcing_dmd.pt, gb: 5.676}
  zhuhz22/Causal-Forcing:
    files:
      - {path: chunkwise/causal_forcing.pt, gb: 5.676}  # if its tensors are F32, as Self-Forcing's are
  Efficient-Large-Model/LongLive-1.3B:
    files:
      - {path: models/longlive_base.pt, gb: 5.676}
      - {path: models/lora.pt, gb: 2.8}
  Skywork/Matrix-Game-2.0:
    files:
      - {path: base_distilled_model/base_distill.safetensors, gb: 6.48, only: matrix-game}
      - {path: gta_distilled_model/gta_keyboard2dim.safetensors, gb: 6.48, only: matrix-game-gta}
      - path: templerun_distilled_model/templerun_7dim_onlykey.safetensors
        gb: 6.03
        only: matrix-game-templerun
      - {path: models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth, gb: 4.77}
      - {path: Wan2.1_VAE.pth, gb: 0.508}
  chrisxx/pong:
    files:
      - {path: model.pt, other_name: pong_dit.pt, only: toy-wm-dit}
      - {path: pytorch_model.pt, only: toy-wm-dforce}

# Each name is also a bundled config. A model's first file is its checkpoint, and a repository's
# name stands for the first model that starts from it. gpu_gb is the weights, KV cache and scratch
# memory of one world in bf16, as measured or else as `worldgen inspect` estimates it.
# `tried` is whether worldgen has been run on these very weights.
models:
  pong: {family: toy-wm, parameters: 5.9M, frame: 32x32, gpu_gb: 0.02, licence: none chosen, tried: true}
  room: {family: toy-wm, parameters: 2.5M, frame: 64x64, gpu_gb: 0.006, licence: none chosen, tried: true}
  toy-wm-dit:
    {family: toy-wm, parameters: 20M, frame: 24x24, gpu_gb: 0.06, licence: not checked, tried: false,
     from: [chrisxx/pong]}
  toy-wm-dforce:
    {family: toy-wm, parameters: 29M, frame: 24x24, gpu_gb: 0.07, licence: not checked, tried: false,
     from: [chrisxx/pong]}
  waypoint-1.5-360p:
    {family: Waypoint-1.5, parameters: 1.9B, frame: 640x360, gpu_gb: 2.8, licence: Apache-2.0,
     tried: false, from: [Overworld/Waypoint-1.5-1B-360P, Overworld-Models/taehv1_5]}
  waypoint-1.5-720p:
    {family: Waypoint-1.5, parameters: 1.9B, frame: 1280x720, gpu_gb: 3.7, licence: Apache-2.0,
     tried: false, from: [Overworld/Waypoint-1.5-1B]}
  self-forcing:
    {family: causal Wan, parameters: 1.4B, frame: 832x480, gpu_gb: 12.9, licence: not checked,
     tried: false, from: [gdhe17/Self-Forcing, Wan-AI/Wan2.1-T2V-1.3B]}
  causal-forcing:
    {family: causal Wan, parameters: 1.4B, frame: 832x480, gpu_gb: 12.9, licence: not checked,
     tried: false, from: [zhuhz22/Causal-Forcing, Wan-AI/Wan2.1-T2V-1.3B]}
  longlive:
    {family: causal Wan, parameters: 1.4B, frame: 832x480, gpu_gb: 10.3,
     licence: non-commercial (reported), tried: false,
     from: [Efficient-Large-Model/LongLive-1.3B, Wan-AI/Wan2.1-T2V-1.3B]}
  matrix-game:
    {family: Matrix-Game 2.0, parameters: 1.6B, frame: 640x352, gpu_gb: 8.0, licence: MIT (reported),
     tried: false, from: [Skywork/Matrix-Game-2.0]}
  matrix-game-gta:
    {family: Matrix-Game 2.0, parameters: 1.6B, frame: 640x352, gpu_gb: 7.7, licence: MIT (reported),
     tried: false, from: [Skywork/Matrix-Game-2.0]}
  matrix-game-templerun:
    {family: Matrix-Game 2.0, parameters: 1.5B, frame: 640x352, gpu_gb: 7.6, licence: MIT (reported),
     tried: false, from: [Skywork/Matrix-Game-2.0]}
