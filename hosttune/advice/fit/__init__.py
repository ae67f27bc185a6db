"""Whether a language model fits on the cards, judged from its headers alone."""
