"""The network: the ViT, its pretrained weights, the head and zero-shot prompts."""
