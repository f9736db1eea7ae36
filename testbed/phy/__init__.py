"""How bits become samples and back: the modem, and the models that it carries. Nothing here imports torch."""
