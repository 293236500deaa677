"""Weights for a Llama of a few megabytes, so that the local model's tests download nothing.

Whatever it is asked, it prefers the characters that end a JSON value, and then the end of its turn.
"""

import json
import struct

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH, LAYERS, HEADS = 256, 8, 4  # Large enough that a cache that is never freed would show.
END = "<|end|>"
PREFERRED = ["1", ",", '"', "}", END]  # From least to most.
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}<|end|>{% endfor %}assistant: "


def _tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    return tokenizer


def _tensors(tokenizer):
    """Its layers add nothing, so the last one alone decides which token is likeliest."""
    size = tokenizer.get_vocab_size()
    scores = np.zeros((size, WIDTH))
    for rank, token in enumerate(PREFERRED, 1):
        scores[tokenizer.token_to_id(token)] = 10 * rank / WIDTH
    tensors = {"model.embed_tokens": np.ones((size, WIDTH)), "model.norm": np.ones(WIDTH), "lm_head": scores}
    shapes = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    shapes |= {f"mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    shapes |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (WIDTH,))
    for layer in range(LAYERS):
        tensors |= {f"model.layers.{layer}.{name}": np.zeros(shape) for name, shape in shapes.items()}
    return tensors


def _safetensors(tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        content = tensor.astype("<f4").tobytes()
        offsets = [len(data), len(data) + len(content)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def write_tiny_model(folder):
    tokenizer = _tokenizer()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_act": "silu",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
        "tie_word_embeddings": False,
        "vocab_size": tokenizer.get_vocab_size(),
    }
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": END}))
    (folder / "model.safetensors").write_bytes(_safetensors(_tensors(tokenizer)))
    return str(folder)
