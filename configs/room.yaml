# The second sample model: a room in first person, at 64x64. Its walls get random colours, and
# retention remembers them long after they have left the window of 8 frames.
model:
  model_id: dit
  width: 64
  height: 64
  patch_size: 8
  d_model: 128
  n_heads: 4
  n_blocks: 6
  n_window: 8
  stem: linear
  prediction: frame
  scale_logits: true
  retention_layers: [2, 4]
  checkpoint: ../samples/models/room.safetensors

sampling:
  steps: 4
  commit: clean

output:
  fps: 5

actions:
  names: [stay, left, right, forward, back]
  keys:
    ArrowLeft: left
    ArrowRight: right
    ArrowUp: forward
    ArrowDown: back
    KeyA: left
    KeyD: right
    KeyW: forward
    KeyS: back
  # A turn is an eighth of a circle. Look around, keep one wall behind you, and look around again.
  default: stay*2, right*12, forward, stay*20, back*2, stay*20, left*12, stay
