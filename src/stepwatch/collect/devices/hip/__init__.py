"""HIP through hip-python, or PyTorch on ROCm. It has not run on hardware."""
