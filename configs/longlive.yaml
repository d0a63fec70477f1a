# LongLive 1.0. Run `worldgen pull longlive`, or give the folders of Wan-AI/Wan2.1-T2V-1.3B and
# Efficient-Large-Model/LongLive-1.3B with --model-dir.
generator_ckpt: models/longlive_base.pt
use_ema: false
lora_ckpt: models/lora.pt
adapter: {rank: 256, alpha: 256}
denoising_step_list: [1000, 750, 500, 250]
warp_denoising_step: true
num_frame_per_block: 3
global_sink: true
model_kwargs:
  timestep_shift: 5
  local_attn_size: 12
  sink_size: 3
  # Set this for more than four minutes of video. It keeps the sinks next to the window.
  use_infinite_attention: false
