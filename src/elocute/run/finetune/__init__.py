"""What `finetune` does before and after training."""
