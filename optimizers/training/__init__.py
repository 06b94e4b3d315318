"""Training weights. `star`, `dpo` and `prm` say what to learn from; only `lora` imports torch."""
