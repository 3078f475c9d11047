"""The settings that suit fine-tuning a speech model."""
