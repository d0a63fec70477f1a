# Causal-Forcing, chunk by chunk. Run `worldgen pull causal-forcing`, or give the folders of
# Wan-AI/Wan2.1-T2V-1.3B and zhuhz22/Causal-Forcing with --model-dir.
generator_ckpt: chunkwise/causal_forcing.pt
denoising_step_list: [1000, 750, 500, 250]
warp_denoising_step: true
num_frame_per_block: 3
model_kwargs:
  timestep_shift: 5
