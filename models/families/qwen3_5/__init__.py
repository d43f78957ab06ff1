"""Qwen3.5: Qwen3-VL's tower without its taps, on a decoder that is mostly recurrent."""

from dataclasses import replace

from vagen_jax.models.families import qwen3_vl
from vagen_jax.models.families.qwen3_5.config import read_config

FAMILY = replace(
    qwen3_vl.FAMILY,
    read_config=read_config,
    to_modules=(
        *qwen3_vl.FAMILY.to_modules,
        (r"\.taps$", ".conv1d.weight"),
        (r"\.log_rate$", ".A_log"),
    ),
    unused_tensors=(r"^mtp\.",),  # A head that drafts several tokens, for servers.
)
