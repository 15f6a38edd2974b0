"""The models: inputs, backbones, kernels, heads and evidence."""
