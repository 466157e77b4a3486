"""Vision, speech and diffusion models, at their published widths."""

import importlib.util
import sys
from unittest.mock import MagicMock

import diffusers
import torch
import transformers
from torch import bfloat16, channels_last, contiguous_format, float32
from torch.nn.functional import cross_entropy, mse_loss

from shipped_models.language import build
from shipped_models.workloads import adamw, floats, fused_adamw, integers, sgd, ship, train


def import_timm():
    """It imports torchvision for data sets and transforms, which no model needs."""
    if importlib.util.find_spec("torchvision"):
        return importlib.import_module("timm")
    parts = ["", ".datasets", ".ops", ".ops.misc", ".transforms", ".transforms.functional"]
    absent = {f"torchvision{part}": MagicMock() for part in parts}
    absent["torchvision.ops.misc"].FrozenBatchNorm2d = type("FrozenBatchNorm2d", (torch.nn.Module,), {})
    sys.modules.update(absent)
    try:
        return importlib.import_module("timm")
    finally:
        for name in absent:
            del sys.modules[name]


timm = import_timm()


def classify(architecture, dtype, layout, optimizer, recording):
    with torch.device("meta"):
        model = timm.create_model(architecture).to(dtype=dtype, memory_format=layout)
    images, labels = floats(8, 3, 224, 224, dtype=dtype).to(memory_format=layout), integers(8)
    if optimizer:
        train(recording, model, lambda: cross_entropy(model(images), labels), optimizer)
        return
    with torch.no_grad(), recording():
        model.eval()(images).softmax(-1)


for name, title, architecture, dtype, layout, optimizer in [
    ("resnet-50.infer", "ResNet-50", "resnet50", float32, contiguous_format, None),
    ("resnet-50.train", "ResNet-50", "resnet50", float32, channels_last, sgd),
    ("vit-b-16.infer", "ViT-B/16", "vit_base_patch16_224", float32, contiguous_format, None),
    ("vit-b-16.train", "ViT-B/16", "vit_base_patch16_224", bfloat16, contiguous_format, fused_adamw),
    ("convnext-t.infer", "ConvNeXt-T", "convnext_tiny", bfloat16, channels_last, None),
    ("swin-t.infer", "Swin-T", "swin_tiny_patch4_window7_224", float32, contiguous_format, None),
    ("efficientnet-b0.infer", "EfficientNet-B0", "efficientnet_b0", float32, channels_last, None),
]:
    text = f"{title}, {str(dtype).removeprefix('torch.')}: 224x224, batch 8"
    if layout is channels_last:
        text += ", channels last"
    text += {None: "", sgd: ", foreach SGD with momentum", fused_adamw: ", fused AdamW"}[optimizer]
    ship(name, text, classify, architecture, dtype, layout, optimizer)


@torch.no_grad()
def whisper(recording):
    config = transformers.WhisperConfig(
        vocab_size=51866, num_mel_bins=128, d_model=1280, encoder_layers=2, decoder_layers=2,
        encoder_attention_heads=20, decoder_attention_heads=20, encoder_ffn_dim=5120, decoder_ffn_dim=5120,
    )  # fmt: skip
    model = build(config, bfloat16, transformers.AutoModelForSpeechSeq2Seq)
    features, tokens, cache = floats(1, 128, 3000, dtype=bfloat16), integers(1, 4), None
    with recording():
        heard = model.get_encoder()(features)
        for _ in range(2):
            output = model(encoder_outputs=heard, decoder_input_ids=tokens, cache=cache)
            tokens, cache = output.logits[:, -1].float().argmax(-1, keepdim=True), output.cache


@torch.no_grad()
def wav2vec2(recording):
    model = build(transformers.Wav2Vec2Config(num_hidden_layers=2), float32, transformers.AutoModelForCTC)
    model, sound = model.to("meta"), floats(1, 160_000, dtype=float32)
    with recording():
        model(sound).logits.argmax(-1)


@torch.no_grad()
def unet(recording):
    with torch.device("meta"):
        model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    model = model.bfloat16().eval()
    latents, text = floats(2, 4, 64, 64, dtype=bfloat16), floats(2, 77, 768, dtype=bfloat16)
    steps = integers(2)
    with recording():
        model(latents, steps, text)


def dit(dtype, batch, optimizer, recording):
    with torch.device("meta"):
        model = diffusers.DiTTransformer2DModel(num_layers=2, out_channels=8).to("meta").type(dtype)
    latents, steps, classes = floats(batch, 4, 32, 32, dtype=dtype), integers(batch), integers(batch)
    noise = torch.empty_like(latents)

    def predict():
        return model(latents, steps, classes).sample[:, :4]

    if optimizer:
        train(recording, model, lambda: mse_loss(predict(), noise), optimizer)
        return
    model.eval()
    with torch.no_grad(), recording():
        predict()


ship("whisper-large-v3.infer", "Whisper large-v3, bfloat16: 30 s of sound, and two decoding steps", whisper)
ship("wav2vec2-base.infer", "wav2vec 2.0 base, float32: 10 s of sound", wav2vec2)
ship("sd-1.5-unet.infer", "Stable Diffusion 1.5's U-Net, bfloat16: one step at 512x512, batch 2", unet)
ship("dit-xl-2.infer", "DiT-XL/2, bfloat16: one step at 256x256, batch 2", dit, bfloat16, 2, None)
ship("dit-xl-2.train", "DiT-XL/2, float32: 256x256, batch 4, foreach AdamW", dit, float32, 4, adamw)
