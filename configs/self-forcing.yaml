# Self-Forcing. Run `worldgen pull self-forcing`, or give the folders of Wan-AI/Wan2.1-T2V-1.3B and
# gdhe17/Self-Forcing with --model-dir.
generator_ckpt: checkpoints/self_forcing_dmd.pt
denoising_step_list: [1000, 750, 500, 250]
warp_denoising_step: true
num_frame_per_block: 3
model_kwargs:
  timestep_shift: 5
