"""The optimizers, and the saving of any optimizer's state."""
