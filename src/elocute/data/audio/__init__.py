"""Audio from files, arrays and pipes -> mono float32 samples, and its augmentation."""
