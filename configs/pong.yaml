# The sample model: Pong at 32x32. The player has the cyan paddle on the right.
model:
  model_id: dit
  width: 32
  height: 32
  in_channels: 3
  patch_size: 4
  d_model: 192
  n_heads: 6
  n_blocks: 6
  n_window: 30
  T: 1000
  C: 5000
  rope_type: rope
  checkpoint: ../samples/models/pong.safetensors

output:
  fps: 30

actions:
  names: [unknown, stay, up, down]
  keys: {ArrowUp: up, KeyW: up, ArrowDown: down, KeyS: down}
  # Half a minute of play. The paddle moves one pixel a frame, and crosses the court in 24.
  default: >-
    stay*6, up*16, stay*4, down*18, stay*4, up*13, stay*9, down*19, stay*3, up*15, stay*2,
    down*13, stay*6, up*14, stay*5, down*10, stay*9, up*10, stay*9, down*13, stay*4, up*18,
    stay*4, down*20, stay*8, up*23, stay*3, down*17, stay*2, up*13, stay*2, down*15, stay*9,
    up*10, stay*8, down*12, stay*8, up*12, stay*9, down*8, stay*7, up*16, stay*2, down*16,
    stay*9, up*14, stay*6, down*18, stay*6, up*15, stay*8, down*18, stay*7, up*16, stay*8,
    down*16, stay*5, up*19, stay*2, down*14, stay*4, up*14, stay*3, down*13, stay*6, up*14,
    stay*3, down*12, stay*9, up*9, stay*3, down*13, stay*3, up*14, stay*4, down*9, stay*6, up*9,
    stay*8, down*10, stay*2, up*7, stay*2, down*12, stay*7, up*13, stay*6, down*15, stay*5,
    up*23, stay*17
