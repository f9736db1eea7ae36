"""Training: links, fine-tuning over the air, selectors, and the scenario classifier."""
