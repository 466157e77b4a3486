"""Language models, at their published widths. Layers repeat their calls, so each model has only a few."""

import torch
import transformers
from torch import bfloat16, float32

from shipped_models.workloads import adamw, fused_adamw, integers, ship, train

LLAMA = transformers.LlamaConfig(
    vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=2,
    num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192, rms_norm_eps=1e-5,
    rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
)  # fmt: skip
LLAMA_TINY = transformers.LlamaConfig(
    vocab_size=256, hidden_size=64, intermediate_size=176, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=128, rms_norm_eps=1e-5,
)  # fmt: skip
GEMMA = transformers.Gemma3TextConfig(
    vocab_size=262144, hidden_size=1152, intermediate_size=6912, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=1, head_dim=256, sliding_window=512,
    layer_types=["sliding_attention", "full_attention"], max_position_embeddings=32768,
)  # fmt: skip
MIXTRAL = transformers.MixtralConfig(
    vocab_size=32000, hidden_size=4096, intermediate_size=14336, num_hidden_layers=1,
    num_attention_heads=32, num_key_value_heads=8, num_local_experts=8, num_experts_per_tok=2,
)  # fmt: skip
QWEN_MOE = transformers.Qwen3MoeConfig(
    vocab_size=151936, hidden_size=2048, moe_intermediate_size=768, num_hidden_layers=1, head_dim=128,
    num_attention_heads=32, num_key_value_heads=4, num_experts=128, num_experts_per_tok=8,
    norm_topk_prob=True,
)  # fmt: skip
GPT2 = transformers.GPT2Config(n_layer=2)
BERT = transformers.BertConfig(num_hidden_layers=2)


def build(config, dtype, kind=transformers.AutoModelForCausalLM, device="meta"):
    """Experts run one by one, as on any device. Their default, `_grouped_mm`, is one that few have."""
    with torch.device(device):
        return kind.from_config(config, dtype=dtype, experts_implementation="eager").eval()


def next_tokens(model, tokens, **inputs):
    output = model(tokens, use_cache=True, logits_to_keep=1, **inputs)
    return output.logits[:, -1].float().argmax(-1, keepdim=True), output.cache


@torch.no_grad()
def prefill(config, dtype, length, recording):
    model, tokens = build(config, dtype), integers(1, length)
    with recording():
        next_tokens(model, tokens)


@torch.no_grad()
def decode(config, dtype, batch, length, recording):
    """In a batch, the prompts have different lengths, and so attention has a mask."""
    model = build(config, dtype)
    mask = (torch.arange(length + 1) >= 7 * torch.arange(batch)[:, None]).long().to("meta")
    tokens, cache = next_tokens(model, integers(batch, length), attention_mask=mask[:, :-1])
    with recording():
        next_tokens(model, tokens, attention_mask=mask, cache=cache)


def pretrain(config, dtype, shape, optimizer, recording, kind=transformers.AutoModelForCausalLM):
    model, tokens = build(config, dtype, kind), integers(*shape)
    train(recording, model, lambda: model(tokens, labels=tokens).loss, optimizer)


@torch.no_grad()
def encode(config, dtype, batch, length, recording):
    model, tokens = build(config, dtype, transformers.AutoModel), integers(batch, length)
    mask = (torch.arange(length) < length - 7 * torch.arange(batch)[:, None]).long().to("meta")
    with recording():
        model(tokens, attention_mask=mask)


@torch.no_grad()
def tiny(recording):
    model, tokens = build(LLAMA_TINY, float32, device="cpu"), torch.randint(256, (1, 24))
    with recording():
        tokens, cache = next_tokens(model, tokens)
        next_tokens(model, tokens, cache=cache)


ship("llama-tiny.infer", "A Llama of width 64, float32: a prompt of 24 tokens, and one more token", tiny)

for name, title, config, length, batch in [
    ("llama-3-8b", "Llama 3 8B", LLAMA, 2048, 8),
    ("gemma-3-1b", "Gemma 3 1B", GEMMA, 1024, 1),
    ("mixtral-8x7b", "Mixtral 8x7B", MIXTRAL, 1024, 8),
    ("qwen3-30b-a3b", "Qwen3 30B-A3B", QWEN_MOE, 512, 1),
]:
    text = f"{title}, bfloat16: a prompt of {length:,} tokens"
    ship(f"{name}.prefill", text, prefill, config, bfloat16, length)
    text = f"{title}, bfloat16: one token after {length:,} in the cache, batch {batch}"
    ship(f"{name}.decode", text, decode, config, bfloat16, batch, length)

text = "Llama 3 8B, bfloat16: 2,048 tokens, fused AdamW"
ship("llama-3-8b.train", text, pretrain, LLAMA, bfloat16, (1, 2048), fused_adamw)
text = "Mixtral 8x7B, bfloat16: 1,024 tokens, foreach AdamW"
ship("mixtral-8x7b.train", text, pretrain, MIXTRAL, bfloat16, (1, 1024), adamw)
text = "GPT-2 124M, float32: 1,024 tokens, batch 2, dropout, foreach AdamW"
ship("gpt2-124m.train", text, pretrain, GPT2, float32, (2, 1024), adamw)
ship("bert-base.infer", "BERT base, float32: 128 tokens with padding, batch 8", encode, BERT, float32, 8, 128)
