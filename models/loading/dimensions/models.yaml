# As in each model's config.json.
Qwen/Qwen2.5-VL-3B-Instruct: &small
  model_type: qwen2_5_vl
  dtype: bfloat16
  tie_word_embeddings: true
  vocab_size: 151936
  hidden_size: 2048
  intermediate_size: 11008
  num_hidden_layers: 36
  num_attention_heads: 16
  num_key_value_heads: 2
  rms_norm_eps: 1.0e-6
  rope_theta: 1000000.0
  rope_scaling: {type: mrope, mrope_section: [16, 24, 24]}
  vision_config: &tower
    depth: 32
    hidden_size: 1280
    intermediate_size: 3420
    num_heads: 16
    out_hidden_size: 2048
    patch_size: 14
    spatial_merge_size: 2
    temporal_patch_size: 2
    window_size: 112
    fullatt_block_indexes: [7, 15, 23, 31]
Qwen/Qwen2.5-VL-7B-Instruct:
  <<: *small
  tie_word_embeddings: false
  vocab_size: 152064
  hidden_size: 3584
  intermediate_size: 18944
  num_hidden_layers: 28
  num_attention_heads: 28
  num_key_value_heads: 4
  vision_config: {<<: *tower, out_hidden_size: 3584}
Qwen/Qwen3.5-4B:
  model_type: qwen3_5
  dtype: bfloat16
  tie_word_embeddings: true
  text_config:
    vocab_size: 248320
    hidden_size: 2560
    intermediate_size: 9216
    num_hidden_layers: 32
    num_attention_heads: 16
    num_key_value_heads: 4
    head_dim: 256
    full_attention_interval: 4
    linear_conv_kernel_dim: 4
    linear_key_head_dim: 128
    linear_value_head_dim: 128
    linear_num_key_heads: 16
    linear_num_value_heads: 32
    rms_norm_eps: 1.0e-6
    rope_parameters: {rope_theta: 10000000.0, partial_rotary_factor: 0.25, mrope_section: [11, 11, 10]}
  vision_config:
    depth: 24
    hidden_size: 1024
    intermediate_size: 4096
    num_heads: 16
    out_hidden_size: 2560
    num_position_embeddings: 2304
    patch_size: 16
    spatial_merge_size: 2
    temporal_patch_size: 2
Qwen/Qwen3-VL-30B-A3B-Instruct:
  model_type: qwen3_vl_moe
  dtype: bfloat16
  tie_word_embeddings: false
  text_config:
    vocab_size: 151936
    hidden_size: 2048
    intermediate_size: 6144
    num_hidden_layers: 48
    num_attention_heads: 32
    num_key_value_heads: 4
    head_dim: 128
    num_experts: 128
    num_experts_per_tok: 8
    moe_intermediate_size: 768
    rms_norm_eps: 1.0e-6
    rope_parameters: {rope_theta: 5000000.0, mrope_section: [24, 20, 20]}
  vision_config:
    depth: 27
    hidden_size: 1152
    intermediate_size: 4304
    num_heads: 16
    out_hidden_size: 2048
    num_position_embeddings: 2304
    deepstack_visual_indexes: [8, 16, 24]
    patch_size: 16
    spatial_merge_size: 2
    temporal_patch_size: 2
Qwen/Qwen3-4B-Instruct-2507:
  model_type: qwen3
  dtype: bfloat16
  tie_word_embeddings: true
  vocab_size: 151936
  hidden_size: 2560
  intermediate_size: 9728
  num_hidden_layers: 36
  num_attention_heads: 32
  num_key_value_heads: 8
  head_dim: 128
  rms_norm_eps: 1.0e-6
  rope_theta: 5000000.0
Qwen/Qwen2.5-1.5B-Instruct:
  model_type: qwen2
  dtype: bfloat16
  tie_word_embeddings: true
  vocab_size: 151936
  hidden_size: 1536
  intermediate_size: 8960
  num_hidden_layers: 28
  num_attention_heads: 12
  num_key_value_heads: 2
  rms_norm_eps: 1.0e-6
  rope_theta: 1000000.0
