"""The kind `gpus`: what the config asks of NVIDIA, AMD and Intel cards."""
