# Written by worldgen convert.
model:
  model_id: dit
  width: 4
  height: 4
  in_channels: 3
  patch_size: 2
  d_model: 24
  n_heads: 2
  n_blocks: 1
  n_window: 2
  T: 10
  C: 5000
  rope_type: rope
  ln_first: false
  stem: linear
  checkpoint: "model.safetensors"
