# The pilot of the sample Pong: worldgen --pilot pong-pilot --frames 300
pilot:
  width: 32
  height: 32
  in_channels: 3
  patch_size: 8
  frames: 2
  horizon: 4
  actions: [1, 2, 3]  # stay, up, down
  d_model: 64
  n_heads: 2
  n_blocks: 2
  C: 10000
  rope_type: neox
  rope_dim: 16
  temperature: 0
  checkpoint: ../samples/models/pong-pilot.safetensors
