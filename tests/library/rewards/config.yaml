# Untrained, random weights of a model with a reward head, whose action is two numbers: the first
# in [-1, 1] and the second in [0, 2].
model:
  model_id: dit
  width: 12
  height: 12
  in_channels: 3
  patch_size: 3
  d_model: 16
  n_heads: 1
  n_blocks: 1
  n_window: 4
  T: 100
  C: 5000
  rope_type: rope
  stem: linear
  action_dim: 2
  reward_head: true
  checkpoint: model.safetensors
