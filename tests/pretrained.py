"""Small random models of every family, made and saved by transformers."""

import atexit
import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import torch
import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from tests import tiny

THINKING = ("qwen3_5", "internvl", "glm4v")
VISION = ("qwen2_5_vl", "qwen3_vl", "idefics3", *THINKING, "qwen3_vl_moe", "gemma3")
TEXT = ("qwen2", "qwen3", "llama", "qwen3_moe", "gemma3_text")

CONTROLS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"),
    *("<|image_pad|>", "<|video_pad|>", "<image>", "<fake_token_around_image>", "<global-img>"),
    "<end_of_utterance>",
]
# In the places of some of those, so that the ids are alike in all.
RENAMED = {
    "internvl": {3: "<img>", 4: "</img>", 5: "<IMG_CONTEXT>"},
    "glm4v": {1: "<|assistant|>", 2: "<|user|>", 5: "<|image|>", 7: "<|system|>", 8: "[gMASK]"},
}
RENAMED["glm46v"] = RENAMED["glm4v"]
GEMMA_CONTROLS = [
    *("<pad>", "<eos>", "<end_of_turn>", "<start_of_image>", "<end_of_image>"),
    *("<image_soft_token>", "<bos>", "<unk>", "<mask>", "<start_of_turn>"),
]
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CORPUS = [
    "User: Turn 1:\n # # #\n # P _\n X O #\n Assistant: <answer>up,down,left,right</answer>",
    "<answer>left</answer> You play FrozenLake. Walk over the ice to the target. Moves: up, down",
]
# Each has the habits of one family's published template.
COLON_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:"
    "{{ ' ' if m.content[0].type == 'text' }}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
)
STRINGS_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + TEXT + '<|im_end|>\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
PARTS = (
    "{% set said %}{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}"
    "{% endif %}{% endset %}"
)
EACH_MESSAGE = "{% for m in messages %}" + PARTS
# Drops earlier reasoning, and opens the block itself.
OPENING_TEMPLATE = (
    EACH_MESSAGE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    + "{{ '<|im_start|>' + m.role + '\n' }}"
    "{{ (said.split('</think>')[-1] if m.role == 'assistant' else said) | trim }}"
    "{{ '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}"
    "{{ '\n</think>\n\n' if enable_thinking is false }}{% endif %}"
)
# Has no token to end a message, empties earlier reasoning, and asks the user's turn for none.
ROLES_TEMPLATE = (
    "[gMASK]"
    + EACH_MESSAGE.replace("IMAGE", "<|vision_start|><|image|><|vision_end|>")
    + "{{ '<|' + m.role + '|>\n' }}"
    "{{ '<think></think>\n' + said.split('</think>')[-1] if m.role == 'assistant' else said }}"
    "{{ '/nothink' if m.role == 'user' and enable_thinking is false }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\n' }}"
    "{{ '<think></think>\n' if enable_thinking is false }}{% endif %}"
)
# Has no system turn, trims each part, and leaves the image token to the processor.
FOLDING_TEMPLATE = (
    "{% macro parts(m) %}{% if m.content is string %}{{ m.content | trim }}{% else %}"
    "{% for p in m.content %}{{ p.text | trim if p.type == 'text' else '<start_of_image>' }}"
    "{% endfor %}{% endif %}{% endmacro %}{{ bos_token }}"
    "{% for m in messages if m.role != 'system' %}"
    "{{ '<start_of_turn>' + ('model' if m.role == 'assistant' else 'user') + '\n' }}"
    "{{ parts(messages[0]) + '\n\n' if loop.first and messages[0].role == 'system' }}"
    "{{ parts(m) + '<end_of_turn>\n' }}{% endfor %}"
    "{{ '<start_of_turn>model\n' if add_generation_prompt }}"
)
TEMPLATES = {
    "qwen3_5": OPENING_TEMPLATE,
    "internvl": STRINGS_TEMPLATE.replace("TEXT", "said").replace(
        "{% for m in messages %}", EACH_MESSAGE.replace("IMAGE", "<IMG_CONTEXT>\n")
    ),
    "glm4v": ROLES_TEMPLATE,
    "glm46v": ROLES_TEMPLATE,
    "idefics3": COLON_TEMPLATE,
    "smolvlm": COLON_TEMPLATE,
    "qwen2": STRINGS_TEMPLATE.replace("TEXT", "m.content"),
    "qwen3": STRINGS_TEMPLATE.replace(
        "TEXT", "(m.content if loop.last else m.content.split('</think>')[-1])"
    )
    + "{{ '<think>\n\n</think>\n\n' if add_generation_prompt and enable_thinking is false }}",
    "llama": "{{ date_string | default(strftime_now('%d %b %Y')) }}"
    + STRINGS_TEMPLATE.replace("TEXT", "(m.content | trim)"),
}

DECODER = {
    "vocab_size": 448,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
QWEN_TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 64}
QWEN_IDS = {
    "vision_start_token_id": 3,
    "vision_end_token_id": 4,
    "image_token_id": 5,
    "video_token_id": 6,
}
TILES = {
    "text_config": DECODER | {"model_type": "llama"},
    "vision_config": {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 56,
        "patch_size": 8,
    },
    "scale_factor": 2,
    "image_token_id": 7,
}
GLM = {
    "image_token_id": 5,
    "text_config": DECODER
    | {
        "model_type": "glm4v_text",
        "rope_parameters": {
            "rope_theta": 50.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
        },
    },
    "vision_config": QWEN_TOWER | {"model_type": "glm4v_vision", "depth": 2, "image_size": 70},
}
INTERN_TOWER = TILES["vision_config"] | {"attention_bias": True}
CONFIGS = {
    "qwen3_5": QWEN_IDS
    | {
        "tie_word_embeddings": True,
        "text_config": DECODER
        | {
            "num_hidden_layers": 3,
            "full_attention_interval": 2,  # So that the first and the last are recurrent.
            "head_dim": 48,
            "rope_parameters": {"rope_theta": 50.0, "mrope_section": [3, 2, 1]},
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 12,
        },
        "vision_config": QWEN_TOWER | {"depth": 2, "num_position_embeddings": 25},
    },
    "internvl": {
        "image_token_id": 5,
        "tie_word_embeddings": False,
        "text_config": DECODER | {"model_type": "qwen3", "head_dim": 8},
        "vision_config": INTERN_TOWER,
    },
    "glm4v": GLM,
    "glm46v": GLM,
    "qwen2_5_vl": QWEN_IDS
    | {
        "tie_word_embeddings": True,
        "text_config": DECODER
        | {"rope_parameters": {"rope_theta": 1e6, "mrope_section": [2, 3, 3]}},
        "vision_config": QWEN_TOWER | {"depth": 2, "fullatt_block_indexes": [1]},
    },
    "qwen3_vl": QWEN_IDS
    | {
        "text_config": DECODER
        | {"num_hidden_layers": 3}  # So that the second tap has a later layer to reach.
        | {"head_dim": 32, "rope_parameters": {"rope_theta": 50.0, "mrope_section": [8, 5, 3]}},
        "vision_config": QWEN_TOWER
        | {"depth": 3, "num_position_embeddings": 25, "deepstack_visual_indexes": [0, 1]},
    },
    "idefics3": TILES,
    "smolvlm": TILES,
    "qwen2": DECODER,
    "qwen3": DECODER | {"head_dim": 8, "tie_word_embeddings": True},
    "llama": DECODER
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 1e4,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    },
}
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 24}
GEMMA = DECODER | {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "sliding_window": 11,
    "head_dim": 8,
    "query_pre_attn_scalar": 13,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e3},
        "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
    },
}
CONFIGS |= {
    "qwen3_moe": DECODER | EXPERTS | {"num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen3_vl_moe": CONFIGS["qwen3_vl"]
    | {"text_config": CONFIGS["qwen3_vl"]["text_config"] | EXPERTS},
    "gemma3_text": GEMMA,
    "gemma3": {
        "text_config": GEMMA,
        "vision_config": TILES["vision_config"] | {"image_size": 64, "vision_use_head": False},
        "mm_tokens_per_image": 16,  # More than the window.
        "boi_token_index": 3,
        "eoi_token_index": 4,
        "image_token_index": 5,
    },
}
TEMPLATES["qwen3_moe"] = TEMPLATES["qwen3"]
QWEN_PROCESSOR = {"image_processor_type": "Qwen2VLImageProcessor", "min_pixels": 3136}
TILE_PROCESSOR = {
    "image_processor_type": "Idefics3ImageProcessor",
    "processor_class": "Idefics3Processor",
    "size": {"longest_edge": 128},
    "max_image_size": {"longest_edge": 48},
}
GLM_PROCESSOR = {"size": {"shortest_edge": 6272, "longest_edge": 60_000}}
PROCESSORS = {
    "qwen3_5": QWEN_PROCESSOR | {"max_pixels": 30_000, "patch_size": 16},
    "internvl": {
        "image_processor_type": "GotOcr2ImageProcessor",
        "size": {"height": 48, "width": 48},
    },
    "glm4v": GLM_PROCESSOR | {"image_processor_type": "Glm4vImageProcessor"},
    "glm46v": GLM_PROCESSOR | {"image_processor_type": "Glm46VImageProcessor"},
    "qwen2_5_vl": QWEN_PROCESSOR | {"max_pixels": 30_000},
    "qwen3_vl": QWEN_PROCESSOR
    | {"max_pixels": 30_000, "patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    "idefics3": TILE_PROCESSOR,
    "smolvlm": TILE_PROCESSOR,
}


PROCESSORS["qwen3_vl_moe"] = PROCESSORS["qwen3_vl"]
PROCESSORS["gemma3"] = {
    "image_processor_type": "Gemma3ImageProcessor",
    "size": {"height": 64, "width": 64},
}


def sentencepiece():
    """Like Gemma's: spaces are underscores, and what no piece covers is spelt in bytes."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Split(Regex("▁?[a-zA-Z]+|[^a-zA-Z]"), "isolated")
    spelt = [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=440, special_tokens=GEMMA_CONTROLS + spelt, show_progress=False
    )
    backend.train_from_iterator([text.replace(" ", "▁") for text in CORPUS], trainer)
    model = json.loads(backend.to_str())["model"]
    images = dict(zip(("boi_token", "eoi_token", "image_token"), GEMMA_CONTROLS[3:6], strict=True))
    made = transformers.GemmaTokenizer(
        model["vocab"],
        list(map(tuple, model["merges"])),
        extra_special_tokens=images,
        chat_template=FOLDING_TEMPLATE,
    )
    made.add_tokens(
        [AddedToken(each, special=True) for each in ("<start_of_turn>", "<end_of_turn>")], True
    )
    made.add_tokens([AddedToken(each, normalized=False) for each in ("\n", "\n\n", "\n\n\n")])
    return made


def tokenizer(family):
    if family.startswith("gemma3"):
        return sentencepiece()
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if family.startswith(("qwen", "internvl", "glm")):
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    controls = [RENAMED.get(family, {}).get(n, token) for n, token in enumerate(CONTROLS)]
    backend.train_from_iterator(
        CORPUS,
        trainers.BpeTrainer(
            special_tokens=controls, initial_alphabet=alphabet, show_progress=False
        ),
    )
    if family.startswith(("qwen3", "internvl", "glm")):
        backend.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|endoftext|>",  # Not what ends a reply, as in some published tokenizers.
        chat_template=TEMPLATES.get(family, tiny.model().tokenizer.chat_template),
    )


def save_description(family, folder):
    tokenizer(family).save_pretrained(folder)
    if family in PROCESSORS:
        (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[family]))
    if PROCESSORS.get(family) is TILE_PROCESSOR:
        (folder / "processor_config.json").write_text('{"image_seq_len": 9}')
    if family == "gemma3":
        (folder / "processor_config.json").write_text('{"image_seq_length": 16}')


def scratch_folder(name):
    path = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


@cache
def folder(family, dtype="float32", **saving):
    return made(family, CONFIGS[family], dtype, **saving)


def made(family, config, dtype="float32", **saving):
    path = scratch_folder(family)
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(config)))
    auto = "AutoModelForCausalLM" if family in TEXT else "AutoModelForImageTextToText"
    model = getattr(transformers, auto).from_config(config)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_scale = ("norm" in name or "ln_q" in name) and name.endswith("weight")
            is_scale &= family != "qwen3_5" or "visual" in name or "linear_attn" in name
            is_scale &= not family.startswith("gemma3") or "vision_tower" in name
            weight.normal_(is_scale, 0.02 if "patch_embed" in name else 0.15)
            # Memories of two tokens to hundreds. A head that forgets at once now and then reads
            # next to nothing, and its norm magnifies rounding, in transformers too, to 1e-4.
            if name.endswith("A_log"):
                weight += torch.linspace(-6, -0.5, len(weight))
    model.to(getattr(torch, dtype)).save_pretrained(path, **saving)
    save_description(family, path)
    return path


def copy(family, destination, **saving):
    return Path(shutil.copytree(folder(family, **saving), destination))


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def keys(family, *overrides):
    """Config keys for a small FrozenLake run with this family."""
    return [
        f"model.name={folder(family)}",
        f"env.render_mode={'text' if family in TEXT else 'vision'}",
        *("env.size=3", "env.cell_pixels=30", "env.prompt_format=no_think", "mesh.data=1"),
        *("rollout.max_turns=2", "rollout.max_reply_tokens=14", "model.lora_rank=0"),
        "rollout.prompt=short",  # These small tokenizers would spell the full one out.
        *("train.batch_size=8", "train.minibatch_size=4", "val.episodes=8"),
        *overrides,
    ]
