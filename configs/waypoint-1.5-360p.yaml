# The shape of Overworld/Waypoint-1.5-1B-360P. Run `worldgen pull waypoint-1.5-360p`, and the
# published config.yaml is then used in place of this. Or give --weights FOLDER/model.safetensors.
model_type: waypoint-1.5
height: 8
width: 16
channels: 32
d_model: 2048
n_layers: 24
mlp_ratio: 4
n_heads: 32
n_kv_heads: 16
local_window: 16
global_window: 128
global_pinned_dilation: 8
global_attn_period: 4
global_attn_offset: -1
n_buttons: 256
ctrl_conditioning_period: 3
base_fps: 15
inference_fps: 60
scheduler_sigmas: [1.0, 0.9, 0.75, 0.3, 0.0]
value_residual: true
noise_conditioning: wan
rope_impl: ortho
taehv_ae: true
ae_uri: Overworld-Models/taehv1_5
