"""What acts in an episode: a language model, an endpoint or a script."""
