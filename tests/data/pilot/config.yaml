# Untrained weights that fit ../golden/dit-rope. pilot-v3.state is that model's, with this pilot,
# after --frames 1 --steps 1 --window 2 --temperature 1.5.
pilot:
  width: 12
  height: 12
  patch_size: 6
  frames: 2
  horizon: 3
  d_model: 16
  n_heads: 1
  n_blocks: 1
  actions: [1, 2, 3]
  temperature: 0
  checkpoint: model.safetensors
