"""Fine-tuning a model's weights. `star`, `dpo` and `prm` choose the training rows, and only `lora` imports torch."""
