# The shape of toy-wm's published `dit` model: model.pt of chrisxx/pong on Hugging Face.
# Run `worldgen pull toy-wm-dit`, or give that file with --weights. It has not been tried.
model:
  model_id: dit
  width: 24
  height: 24
  in_channels: 3
  patch_size: 3
  d_model: 320
  n_heads: 20
  n_blocks: 8
  n_window: 30
  T: 1000
  C: 5000
  rope_type: rope

actions:
  names: [unknown, stay, up, down]
  keys: {ArrowUp: up, KeyW: up, ArrowDown: down, KeyS: down}
  # toy-wm's own player gives a world's first frame action 0.
  default: unknown, stay*9, up*20, down*40, up*40, down*40, up*40, down*20, stay
