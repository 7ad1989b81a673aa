"""The real encoder architectures at a tiny size and with random weights, saved as their libraries save them."""

import json
import string

import torch

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.4]
TIMM = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 8}
OPEN_CLIP = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}
WORDS = ["<pad>", "<end>", "<unk>", "yes", "Yes", "no", "No", "-", "red", "tail", "wings", "crow", "jay", "Blue"]


def write_hugging_face_vit(folder, kind, seed=0):
    import transformers

    torch.manual_seed(seed)
    shape = {**SMALL, "image_size": 16, "patch_size": 8, "initializer_range": 0.3}
    if kind == "clip":
        config = transformers.CLIPConfig(vision_config=shape, text_config=SMALL)
    else:
        config = transformers.AutoConfig.for_model(kind, **shape)
    options = {"add_pooling_layer": False} if kind == "vit" else {}  # as in a classifier's checkpoint
    transformers.AutoModel.from_config(config, **options).save_pretrained(folder)
    own = {"image_processor_type": "ViTImageProcessor", "image_mean": MEAN, "image_std": STD, "resample": 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(own))
    return str(folder)


def write_siglip(folder):
    import transformers

    text = SMALL | {"vocab_size": _write_tokenizer(folder), "bos_token_id": None, "eos_token_id": None}
    config = transformers.SiglipConfig(vision_config=SMALL | {"image_size": 32, "patch_size": 8}, text_config=text)
    torch.manual_seed(0)
    transformers.SiglipModel(config).save_pretrained(folder)
    own = {"image_processor_type": "SiglipImageProcessor", "image_mean": MEAN, "image_std": STD, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(own | {"size": {"height": 32, "width": 32}}))
    (folder / "tokenizer_config.json").write_text(
        json.dumps(json.loads((folder / "tokenizer_config.json").read_text()) | {"do_lower_case": False})
    )
    return str(folder)


def write_sentence_encoder(folder, pooling):
    import transformers

    config = transformers.BertConfig(vocab_size=_write_tokenizer(folder), **SMALL)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return str(folder)


def write_open_clip(folder):
    import open_clip
    from safetensors.torch import save_file

    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    save_file(open_clip.CLIP(**OPEN_CLIP).state_dict(), folder / "open_clip_model.safetensors")
    config = {"model_cfg": OPEN_CLIP, "preprocess_cfg": {"mean": MEAN, "std": STD}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


def write_open_clip_with_few_letters(folder):
    """Like SigLIP, it has a tokenizer from transformers, which does not know every character."""
    name = write_open_clip(folder)
    _write_tokenizer(folder)
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"] |= {"hf_tokenizer_name": str(folder), "pool_type": "last", "no_causal_mask": True}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return name


def write_chat_model(folder, words=WORDS):
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} <end> {% endfor %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>", unk_token="<unk>", chat_template=template
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        **{"vocab_size": len(words), "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2},
        **{"num_attention_heads": 2, "initializer_range": 0.15, "eos_token_id": 1, "bos_token_id": None},
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def _write_tokenizer(folder):
    """Returns the size of its vocabulary, which is the English letters."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return len(words)
