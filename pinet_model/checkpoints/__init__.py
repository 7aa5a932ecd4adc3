"""Model files: safetensors, format versions and migrations, the Hub, publishing."""
